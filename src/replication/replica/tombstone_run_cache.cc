#include "src/replication/replica/tombstone_run_cache.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

namespace gyre::replication {
namespace {

using MutationKind = storage::WriteBatch::MutationKind;

constexpr size_t kCacheBytesMax = size_t{2} << 20;
constexpr size_t kEntryOverheadBytes = 200;
constexpr size_t kWrittenKeyBytesMax = size_t{512} << 10;
// A put splits a run without tombstones. Which part has the deleted entries is unknown, so both are
// kept with this fraction of the count, which ends the splitting of a run that keeps getting puts.
constexpr size_t kSplitDivisor = 4;
constexpr size_t kSplitSkippedCountMin = 16;

size_t EstimateEntryBytes(const TombstoneRun& run) {
  return kEntryOverheadBytes + 2 * run.key_range.begin.size() + run.key_range.end.size();
}

void VisitRecordMutations(const storage::WriteBatch& batch, const auto& visit) {
  for (size_t i = 0; i < batch.GetMutationCount(); ++i) {
    const storage::WriteBatch::Mutation mutation = batch[i];
    if (mutation.column_family == storage::ColumnFamily::kRecords &&
        mutation.kind != MutationKind::kDeleteRange)
      visit(mutation.key, mutation.kind == MutationKind::kDelete);
  }
}

}  // namespace

TombstoneRunCache::Reader::Reader(TombstoneRunCache& cache, storage::KeyRange key_range,
                                  size_t run_cost_max)
    : cache_(cache), key_range_(std::move(key_range)), run_cost_max_(run_cost_max) {
  const std::lock_guard lock(cache.mutex_);
  cache.readers_.push_back(*this);
}

TombstoneRunCache::Reader::~Reader() {
  const std::lock_guard lock(cache_.mutex_);
  cache_.readers_.erase(cache_.readers_.iterator_to(*this));
}

std::optional<TombstoneRun> TombstoneRunCache::Reader::FindRun(const storage::KeyRange& key_range,
                                                               bool reverse) const {
  const std::lock_guard lock(cache_.mutex_);
  EntryMap& entries = cache_.entries_;
  const auto first = cache_.FindEntryFrom(key_range.begin);
  const auto end = entries.lower_bound(key_range.end);
  const auto is_usable = [&](const auto& entry) { return cache_.IsUsable(entry.second); };
  const std::ranges::subrange overlapping(first, end);
  const auto found = reverse ? std::ranges::find_last_if(overlapping, is_usable).begin()
                             : std::ranges::find_if(overlapping, is_usable);
  if (found == end) return std::nullopt;
  TombstoneRun run = found->second.run;
  cache_.MergeWithPredecessor(found, run_cost_max_);
  return run;
}

void TombstoneRunCache::Reader::AddRun(TombstoneRun run) const {
  const std::lock_guard lock(cache_.mutex_);
  const storage::KeyRange key_range = run.key_range;
  const auto next = cache_.FindEntryFrom(key_range.begin);
  if (is_stale_ || key_range.IsEmpty() ||
      (next != cache_.entries_.end() && next->first < key_range.end))
    return;
  // Tokens are uniform, so the neighbor is a random victim.
  while (cache_.entry_bytes_ > kCacheBytesMax) {
    const auto victim = cache_.entries_.lower_bound(key_range.end);
    cache_.ExtractEntry(victim == cache_.entries_.end() ? cache_.entries_.begin() : victim);
  }
  cache_.InsertEntry({std::move(run), cache_.last_write_id_});
  for (const std::string& key : written_keys_) {
    if (key_range.Contains(key)) cache_.InvalidateKey(key, /*is_deletion=*/false);
  }
}

uint64_t TombstoneRunCache::BeginWrite(const storage::WriteBatch& batch) {
  const std::lock_guard lock(mutex_);
  if (!entries_.empty())
    VisitRecordMutations(batch, std::bind_front(&TombstoneRunCache::InvalidateKey, this));
  pending_write_ids_.insert(++last_write_id_);
  return last_write_id_;
}

void TombstoneRunCache::EndWrite(uint64_t write_id, const storage::WriteBatch& batch) {
  const std::lock_guard lock(mutex_);
  pending_write_ids_.erase(write_id);
  if (entries_.empty() && readers_.empty()) return;
  VisitRecordMutations(batch, [&](std::string_view key, bool is_deletion) {
    InvalidateKey(key, is_deletion);  // For the runs that were added since BeginWrite.
    for (Reader& reader : readers_) {
      if (reader.is_stale_ || !reader.key_range_.Contains(key)) continue;
      reader.written_key_bytes_ +=
          sizeof(std::string) + reader.written_keys_.emplace_back(key).size();
      reader.is_stale_ = reader.written_key_bytes_ > kWrittenKeyBytesMax;
    }
  });
}

void TombstoneRunCache::ClearRuns() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
  entry_bytes_ = 0;
  for (Reader& reader : readers_) reader.is_stale_ = true;
}

TombstoneRunCache::EntryMap::iterator TombstoneRunCache::FindEntryFrom(std::string_view key) {
  const auto next = entries_.upper_bound(key);
  return next != entries_.begin() && key < std::prev(next)->second.run.key_range.end
             ? std::prev(next)
             : next;
}

void TombstoneRunCache::InsertEntry(Entry entry) {
  entry_bytes_ += EstimateEntryBytes(entry.run);
  std::string begin = entry.run.key_range.begin;
  entries_.emplace(std::move(begin), std::move(entry));
}

TombstoneRunCache::Entry TombstoneRunCache::ExtractEntry(EntryMap::iterator position) {
  entry_bytes_ -= EstimateEntryBytes(position->second.run);
  return std::move(entries_.extract(position).mapped());
}

void TombstoneRunCache::MergeWithPredecessor(EntryMap::iterator position, size_t run_cost_max) {
  if (position == entries_.begin() || !IsUsable(std::prev(position)->second)) return;
  const TombstoneRun& first = std::prev(position)->second.run;
  const TombstoneRun& second = position->second.run;
  const bool has_tombstones = first.tombstone_count + second.tombstone_count > 0;
  const bool are_keyspaces_different =
      first.tombstone_count > 0 && second.tombstone_count > 0 && first.keyspace != second.keyspace;
  // A write discards a run with tombstones, which must therefore be cheap to read again.
  if (first.key_range.end != second.key_range.begin || are_keyspaces_different ||
      (has_tombstones && first.GetCost() + second.GetCost() > run_cost_max)) {
    return;
  }
  Entry merged = ExtractEntry(std::prev(position));
  Entry next = ExtractEntry(position);
  if (next.run.tombstone_count > 0) merged.run.keyspace = next.run.keyspace;
  merged.run.key_range.end = std::move(next.run.key_range.end);
  merged.run.tombstone_count += next.run.tombstone_count;
  merged.run.digest += next.run.digest;
  merged.run.skipped_count += next.run.skipped_count;
  InsertEntry(std::move(merged));
}

void TombstoneRunCache::InvalidateKey(std::string_view key, bool is_deletion) {
  const auto position = FindEntryFrom(key);
  if (position == entries_.end() || key < position->first) return;
  if (is_deletion && position->second.run.tombstone_count == 0) return;
  Entry first = ExtractEntry(position);
  first.run.skipped_count /= kSplitDivisor;
  if (first.run.tombstone_count > 0 || first.run.skipped_count < kSplitSkippedCountMin) return;
  Entry second = first;
  first.run.key_range.end = key;
  second.run.key_range.begin.assign(key).push_back('\0');
  if (!first.run.key_range.IsEmpty()) InsertEntry(std::move(first));
  if (!second.run.key_range.IsEmpty()) InsertEntry(std::move(second));
}

}  // namespace gyre::replication
