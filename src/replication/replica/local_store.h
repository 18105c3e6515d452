#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/task.h"
#include "src/messaging/retention_floor.h"
#include "src/replication/replica/lost_key_table.h"
#include "src/replication/replica/tombstone_run_cache.h"
#include "src/replication/watermarks.h"
#include "src/replication/wire.h"
#include "storage/store.h"

namespace gyre::replication {

// Is told of the durable changes to a LocalStore, on the loop with which it was registered.
class CommitObserver {
 public:
  virtual ~CommitObserver() = default;

  // Called for each batch that was committed from the observer's loop, before the committer
  // resumes. An item's record is put or deleted only from the loop that owns its range.
  virtual void OnBatchCommitted(const storage::WriteBatch& batch) = 0;
  // Called on every observer after a range deletion or an ingestion in `ranges`.
  virtual void OnRangesReplaced(std::span<const RangeId> ranges) = 0;
};

// This node's replica data, and the only path by which it changes. Every write marks the statistics
// of its ranges as dirty, and notifies the observers. Thread-safe once the loops run; `loop` is
// always the caller's.
class LocalStore {
 public:
  explicit LocalStore(storage::Store& store, uint64_t retention_floor_micros = 0)
      : store_(store), retention_floor_(retention_floor_micros) {}

  // Call it before any loop runs.
  void AddObserver(Loop& loop, CommitObserver& observer) {
    observers_.emplace_back(&loop, &observer);
  }
  // Call one of these two once, before any other loop uses a range. The second is for a store that
  // may have data, and blocks on disk I/O.
  void InitializeRanges(uint32_t range_count) { watermarks_ = WatermarkTable(range_count); }
  absl::Status LoadRanges(uint32_t range_count);

  storage::StoreReader& GetReader() const { return store_; }
  // 0 until the ranges are initialized.
  uint32_t GetRangeCount() const { return watermarks_.size(); }
  WatermarkTable& GetWatermarks() { return watermarks_; }
  const WatermarkTable& GetWatermarks() const { return watermarks_; }
  LostKeyTable& GetLostKeys() { return lost_keys_; }
  const LostKeyTable& GetLostKeys() const { return lost_keys_; }

  messaging::RetentionFloor& GetRetentionFloor() { return retention_floor_; }
  TombstoneRunCache& GetTombstoneRuns() { return tombstone_runs_; }

  void RecordReadBatch() { ++read_batch_count_; }
  // Returns a value that changes with every write and every RecordReadBatch.
  uint64_t GetActivityCount() const { return store_.GetClock() + read_batch_count_; }

  // Calls `on_durable` on `loop` once `batch` is durable, and never if the store fails. Batches
  // commit in submission order. `batch` must stay unchanged until then.
  void SubmitBatch(Loop& loop, const storage::WriteBatch& batch, Callback on_durable);
  // Waits until `batch` is durable, or the store has failed. It bypasses the write queues, so
  // `batch` may contain only keys that no Replica accesses, and deletions of expired result rows.
  Task<absl::Status> CommitBatch(Loop& loop, storage::WriteBatch batch);

  // Deletes all records and promises in `ranges`, atomically with `batch`. `ranges` must be
  // ascending, and no local Replica may be voting on them.
  Task<absl::Status> DeleteRanges(Loop& loop, const std::vector<RangeId>& ranges,
                                  storage::WriteBatch batch);
  // Deletes all records and promises of a dropped keyspace.
  Task<absl::Status> DeleteKeyspace(Loop& loop, uint32_t keyspace);

  // The number of batches with a range deletion that have been committed.
  uint64_t GetRangeDeletionCount() const { return range_deletion_count_; }
  // These have the contracts of those in Store.
  void RequestCompaction(storage::KeyRange key_range, uint64_t live_bytes) {
    store_.RequestCompaction(std::move(key_range), live_bytes);
  }
  bool HasPendingCompaction() const { return store_.HasPendingCompaction(); }

  std::unique_ptr<storage::FileWriter> MakeFileWriter() { return store_.MakeFileWriter(); }
  // Adds the records of `file`, which are all in `ranges`. No local Replica may be voting on them.
  Task<absl::Status> IngestFile(Loop& loop, storage::FileWriter& file, std::vector<RangeId> ranges);

 private:
  Task<absl::Status> DeleteKeyRanges(Loop& loop, std::vector<storage::KeyRange> key_ranges,
                                     storage::WriteBatch batch);
  void PublishBatch(Loop& loop, const storage::WriteBatch& batch);
  void PublishReplacedRanges(const std::vector<RangeId>& ranges);

  storage::Store& store_;
  messaging::RetentionFloor retention_floor_;
  WatermarkTable watermarks_;
  LostKeyTable lost_keys_;
  TombstoneRunCache tombstone_runs_;
  std::atomic<uint64_t> range_deletion_count_ = 0;
  std::atomic<uint64_t> read_batch_count_ = 0;
  std::vector<std::pair<Loop*, CommitObserver*>> observers_;
};

}  // namespace gyre::replication
