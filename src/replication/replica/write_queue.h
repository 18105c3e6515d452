#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/replication/options.h"
#include "src/replication/replica/local_store.h"
#include "src/replication/wire.h"
#include "storage/row_cache.h"
#include "storage/store.h"

namespace gyre::replication {

// One replica's ordered write queue, with group commit: the writes of one event loop iteration form
// one batch. Provides read-your-writes for queued changes, and caches recent durable records.
//
// Returned views are valid until the next call. The read methods return nullopt on a storage error.
class WriteQueue : public CommitObserver {
 public:
  WriteQueue(Loop& loop, LocalStore& store, const ReplicationOptions& options);

  // Returns the batch to add changes to, and schedules its submission.
  storage::WriteBatch& GetOpenBatch();
  // Runs `callback` once all changes added so far are durable: immediately if they already are.
  // `bytes` is the memory that `callback` retains until then.
  void RunWhenDurable(size_t bytes, Callback callback);

  bool IsWritable() const { return store_.GetReader().IsWritable(); }
  size_t GetUnsyncedBytes() const {
    return submitted_bytes_ + open_commit_.batch.GetByteSize() + open_commit_.callback_bytes;
  }

  // Returns an item's record, ignoring queued changes.
  std::optional<std::string_view> ReadDurableRecord(RangeId range, std::string_view key);
  // Return an item's record and its row of ColumnFamily::kPromises, including queued changes.
  std::optional<std::string_view> ReadLatestRecord(RangeId range, std::string_view key);
  std::optional<std::string_view> ReadLatestPromiseRow(std::string_view key);

  // Prefetch hints for an upcoming read; see RowCache.
  void PrefetchIndex(RangeId range, uint64_t hash) const {
    __builtin_prefetch(&cache_valid_from_[range]);
    cache_.PrefetchIndex(hash);
  }
  void PrefetchRow(uint64_t hash) const { cache_.PrefetchRow(hash); }

  // These keep the cache consistent with the store.
  void OnBatchCommitted(const storage::WriteBatch& batch) override;
  void OnRangesReplaced(std::span<const RangeId> ranges) override;

 private:
  struct QueuedCommit {
    storage::WriteBatch batch;
    std::vector<Callback> callbacks;
    size_t callback_bytes = 0;
  };

  std::optional<std::string_view> FindQueuedValue(storage::ColumnFamily column_family,
                                                  std::string_view key);
  void SubmitBatch();
  void OnCommitted();

  Loop& loop_;
  LocalStore& store_;
  QueuedCommit open_commit_;
  bool is_submit_scheduled_ = false;
  std::deque<QueuedCommit>
      submitted_commits_;  // Submitted to the store and not yet durable, oldest first.
  size_t submitted_bytes_ = 0;
  storage::RowCache cache_;
  std::vector<uint64_t> cache_valid_from_;
  std::vector<uint64_t> key_hashes_;  // Scratch space of OnBatchCommitted.
  std::string record_buffer_;
  std::string promise_buffer_;
};

}  // namespace gyre::replication
