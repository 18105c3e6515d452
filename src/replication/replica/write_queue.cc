#include "src/replication/replica/write_queue.h"

#include <ranges>

namespace gyre::replication {
namespace {

using storage::ColumnFamily;

// A few batches keep the store's writer busy. More would only slow down FindQueuedValue.
constexpr size_t kSubmittedCommitsMax = 4;
constexpr size_t kPrefetchDistance = 8;

// A result row is rarely read, and another loop deletes it.
bool IsCacheable(std::string_view key) {
  return !storage::IsInKeyspace(key, storage::kResultKeyspace);
}

}  // namespace

WriteQueue::WriteQueue(Loop& loop, LocalStore& store, const ReplicationOptions& options)
    : loop_(loop),
      store_(store),

      cache_(options.cache_bytes),
      cache_valid_from_(store.GetRangeCount()) {}

storage::WriteBatch& WriteQueue::GetOpenBatch() {
  if (!std::exchange(is_submit_scheduled_, true)) {
    loop_.Post([this] {
      is_submit_scheduled_ = false;
      SubmitBatch();
    });
  }
  return open_commit_.batch;
}

void WriteQueue::RunWhenDurable(size_t bytes, Callback callback) {
  if (!open_commit_.batch.IsEmpty()) {
    open_commit_.callback_bytes += bytes;
    open_commit_.callbacks.push_back(std::move(callback));
  } else if (!submitted_commits_.empty()) {
    submitted_bytes_ += bytes;
    submitted_commits_.back().callback_bytes += bytes;
    submitted_commits_.back().callbacks.push_back(std::move(callback));
  } else {
    callback();
  }
}

void WriteQueue::SubmitBatch() {
  if (open_commit_.batch.IsEmpty() || submitted_commits_.size() >= kSubmittedCommitsMax) return;
  submitted_bytes_ = GetUnsyncedBytes();
  submitted_commits_.push_back(std::exchange(open_commit_, {}));
  store_.SubmitBatch(loop_, submitted_commits_.back().batch, [this] { OnCommitted(); });
}

void WriteQueue::OnCommitted() {
  QueuedCommit commit = std::move(submitted_commits_.front());
  submitted_commits_.pop_front();
  submitted_bytes_ -= commit.batch.GetByteSize() + commit.callback_bytes;
  SubmitBatch();
  for (Callback& callback : commit.callbacks) callback();
}

void WriteQueue::OnBatchCommitted(const storage::WriteBatch& batch) {
  const size_t count = batch.GetMutationCount();
  key_hashes_.resize(count);
  for (size_t i = 0; i < count; ++i) key_hashes_[i] = storage::ComputeHash(batch[i].key);
  for (size_t i = 0; i < count; ++i) {
    if (i + 2 * kPrefetchDistance < count)
      cache_.PrefetchIndex(key_hashes_[i + 2 * kPrefetchDistance]);
    if (i + kPrefetchDistance < count) cache_.PrefetchRow(key_hashes_[i + kPrefetchDistance]);
    const storage::WriteBatch::Mutation mutation = batch[i];
    if (mutation.column_family != ColumnFamily::kRecords ||
        mutation.kind == storage::WriteBatch::MutationKind::kDeleteRange ||
        !IsCacheable(mutation.key))
      continue;
    const RangeId range = storage::GetRangeId(mutation.key, store_.GetRangeCount());
    cache_.PutRow(key_hashes_[i], mutation.key, mutation.value, cache_valid_from_[range]);
  }
}

void WriteQueue::OnRangesReplaced(std::span<const RangeId> ranges) {
  for (const RangeId range : ranges) cache_valid_from_[range] = cache_.GetLogPosition();
}

std::optional<std::string_view> WriteQueue::ReadDurableRecord(RangeId range, std::string_view key) {
  const uint64_t hash = storage::ComputeHash(key);
  if (const auto cached = cache_.FindRow(hash, key, cache_valid_from_[range])) return cached;
  if (!store_.GetReader().ReadValue(ColumnFamily::kRecords, key, record_buffer_).ok() ||
      !storage::DecodeRecord(record_buffer_)) {
    return std::nullopt;
  }
  if (IsCacheable(key)) cache_.PutRow(hash, key, record_buffer_, cache_valid_from_[range]);
  return record_buffer_;
}

std::optional<std::string_view> WriteQueue::ReadLatestRecord(RangeId range, std::string_view key) {
  const auto queued = FindQueuedValue(ColumnFamily::kRecords, key);
  return queued ? queued : ReadDurableRecord(range, key);
}

std::optional<std::string_view> WriteQueue::ReadLatestPromiseRow(std::string_view key) {
  if (const auto queued = FindQueuedValue(ColumnFamily::kPromises, key)) return queued;
  if (!store_.GetReader().ReadValue(ColumnFamily::kPromises, key, promise_buffer_).ok())
    return std::nullopt;
  return promise_buffer_;
}

std::optional<std::string_view> WriteQueue::FindQueuedValue(ColumnFamily column_family,
                                                            std::string_view key) {
  if (const auto value = open_commit_.batch.FindValue(column_family, key)) return value;
  for (QueuedCommit& commit : std::views::reverse(submitted_commits_)) {
    if (const auto value = commit.batch.FindValue(column_family, key)) return value;
  }
  return std::nullopt;
}

}  // namespace gyre::replication
