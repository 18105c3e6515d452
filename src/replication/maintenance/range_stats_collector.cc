#include "src/replication/maintenance/range_stats_collector.h"

#include <algorithm>

#include "runtime/blocking.h"
#include "src/replication/maintenance/range_stats_store.h"
#include "src/replication/replica/duty_cycle_limiter.h"

namespace gyre::replication {
namespace {

constexpr int kIdleToWorkRatio = 100;

void AccumulateStats(RangeStatsCollector::RangeStats& sum,
                     const RangeStatsCollector::RangeStats& part) {
  sum.key_count += part.key_count;
  sum.tombstone_count += part.tombstone_count;
  sum.bytes += part.bytes;
  sum.stored_bytes += part.stored_bytes;
  sum.earliest_expiry_micros = std::min(sum.earliest_expiry_micros, part.earliest_expiry_micros);
  sum.max_hlc = std::max(sum.max_hlc, part.max_hlc);
}

RangeStatsCollector::RangeStats ComputeRecordStats(std::string_view key,
                                                   const storage::Record& record) {
  const size_t stored_bytes =
      key.size() + storage::ComputeEncodedSize(record) + storage::kStoredEntryOverheadBytes;
  // These are deleted without a change of the watermarks, so the statistics must not be saved.
  if (storage::IsSystemKey(key)) return {.stored_bytes = stored_bytes, .max_hlc = UINT64_MAX};
  if (!record.has_value) return {.tombstone_count = 1, .stored_bytes = stored_bytes};
  return {.key_count = 1,
          .bytes = key.size() - storage::kItemKeyHeaderBytes + record.value.size(),
          .stored_bytes = stored_bytes,
          .earliest_expiry_micros = record.expiry_micros == 0 ? UINT64_MAX : record.expiry_micros,
          .max_hlc = record.timestamp.hlc};
}

}  // namespace

RangeStatsCollector::RangeStatsCollector(RingView& view, LocalStore& store,
                                         const ReplicationOptions& options)
    : view_(view),
      store_(store),
      options_(options),
      range_stats_(store.GetRangeCount()),
      stats_versions_(store.GetRangeCount()) {
  tasks_.Spawn(RunStatsLoop());
}

Task<> RangeStatsCollector::RunStatsLoop() {
  Loop& loop = view_.GetLoop();
  co_await LoadSavedStats();
  while (true) {
    ++started_pass_count_;
    std::vector<RangeId> dirty_ranges = TakeDirtyRanges(0, range_stats_.size());
    const membership::RingPtr ring = view_.GetRing();
    const bool is_ring_stable = ring->IsStable() && view_.GetFencedEpoch() == ring->GetEpoch();
    for (const RangeId range : dirty_ranges) {
      const bool can_persist =
          is_ring_stable && ring->GetCurrentLayout().IsReplica(view_.GetSelfId(), range);
      stats_versions_[range] = {.state_version = can_persist ? ring->GetVersion() : 0};
    }
    std::vector<RangeStats> range_stats(dirty_ranges.size());
    for (RangeIterator iterator(std::move(dirty_ranges), range_stats_.size());
         !iterator.IsDone();) {
      DutyCycleLimiter limiter(view_.GetLoop(), store_);
      co_await CountNextChunk(iterator, range_stats);
      // A full disk gets its space back only after these statistics are current.
      co_await limiter.WaitForIdleInterval(store_.GetReader().IsDiskFull() ? 1 : kIdleToWorkRatio);
    }
    ++finished_pass_count_;
    pass_finished_.NotifyAll();
    co_await SaveRepairedRangeStats();
    co_await Sleep(loop, options_.range_stats_interval);
  }
}

Task<> RangeStatsCollector::WaitUntilCurrent() {
  const uint64_t pass_number = started_pass_count_ + 1;
  while (finished_pass_count_ < pass_number) co_await pass_finished_.Wait();
}

std::vector<RangeId> RangeStatsCollector::TakeDirtyRanges(RangeId first, RangeId end) {
  std::vector<RangeId> dirty_ranges;
  for (RangeId range = first; range < end; ++range) {
    std::atomic<bool>& stats_dirty = store_.GetWatermarks()[range].stats_dirty;
    if (stats_dirty && stats_dirty.exchange(false)) dirty_ranges.push_back(range);
  }
  return dirty_ranges;
}

Task<> RangeStatsCollector::LoadSavedStats() {
  const size_t chunk_size = options_.ranges_per_chunk;
  for (size_t first = 0; first < range_stats_.size(); first += chunk_size) {
    const std::vector<RangeId> ranges =
        TakeDirtyRanges(first, std::min(first + chunk_size, range_stats_.size()));
    const uint64_t version = view_.GetRing()->GetVersion();
    const auto load_stats = [&] {
      return LoadRangeStats(store_.GetReader(), store_.GetWatermarks(), version, ranges);
    };
    const std::map<RangeId, RangeStats> loaded =
        co_await RunBlocking(view_.GetLoop(), WorkClass::kBackgroundIo, load_stats);
    for (const auto& [range, stats] : loaded) {
      range_stats_[range] = stats;
      stats_versions_[range] = {.state_version = version, .saved_watermark = stats.max_hlc};
    }
    for (const RangeId range : ranges) {
      if (!loaded.contains(range)) store_.GetWatermarks()[range].stats_dirty = true;
    }
  }
  RecomputeTotal();
}

Task<> RangeStatsCollector::SaveRepairedRangeStats() {
  const uint64_t version = view_.GetRing()->GetVersion();
  storage::WriteBatch batch;
  for (RangeId range = 0; range < range_stats_.size(); ++range) {
    StatsVersion& stats_version = stats_versions_[range];
    if (stats_version.state_version != version) continue;
    // Read the watermark before `stats_dirty`: by the time it advances, every change up to it has
    // set the flag.
    const uint64_t repaired_watermark = store_.GetWatermarks()[range].repaired_watermark;
    if (stats_version.saved_watermark == repaired_watermark ||
        store_.GetWatermarks()[range].stats_dirty)
      continue;
    const RangeStats& stats = range_stats_[range];
    if (stats.key_count == 0 || stats.tombstone_count > 0 || stats.max_hlc > repaired_watermark)
      continue;
    SaveRangeStats(range, stats, version, repaired_watermark, batch);
    stats_version.saved_watermark = repaired_watermark;
  }
  // RangeIterator skips corrupt data, so the statistics of an unhealthy store may be too low.
  if (batch.IsEmpty() || !store_.GetReader().GetHealthStatus().ok()) co_return;
  const absl::Status status = co_await store_.CommitBatch(view_.GetLoop(), std::move(batch));
  status.IgnoreError();
}

Task<> RangeStatsCollector::CountNextChunk(RangeIterator& iterator,
                                           std::vector<RangeStats>& range_stats) {
  const membership::RingPtr ring = view_.GetRing();
  const size_t first = iterator.GetFinishedRangeCount();
  std::set<uint32_t> dropped_keyspaces =
      co_await RunBlocking(view_.GetLoop(), WorkClass::kBackgroundIo, [&] {
        std::set<uint32_t> found_keyspaces;
        iterator.ReadNextChunk(store_.GetReader(), [&](size_t index, std::string_view key,
                                                       const storage::Record& record) {
          if (ring->IsKeyspaceDropped(storage::ExtractKeyspaceId(key))) {
            found_keyspaces.insert(storage::ExtractKeyspaceId(key));
            // Prevents saving: these records are about to be deleted.
            range_stats[index].max_hlc = UINT64_MAX;
          }
          AccumulateStats(range_stats[index], ComputeRecordStats(key, record));
        });
        return found_keyspaces;
      });
  dropped_keyspaces_.merge(dropped_keyspaces);
  for (size_t i = first; i < iterator.GetFinishedRangeCount(); ++i)
    range_stats_[iterator.GetRanges()[i]] = range_stats[i];
  RecomputeTotal();
}

void RangeStatsCollector::RecomputeTotal() {
  total_ = {};
  for (const RangeStats& stats : range_stats_) AccumulateStats(total_, stats);
}

}  // namespace gyre::replication
