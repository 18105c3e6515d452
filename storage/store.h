#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/loop.h"
#include "storage/write_batch.h"

namespace gyre::storage {

inline constexpr size_t kStoredEntryOverheadBytes = 8;

// Iterates in key order over a snapshot of one column family, taken when the iterator is created.
// Blocks on disk I/O.
class Iterator {
 public:
  virtual ~Iterator() = default;

  // Moves to the first key of `key_range`. The iterator becomes invalid at the end of the range.
  virtual void Seek(const KeyRange& key_range) = 0;
  // Moves to the last key of `key_range`, and makes Next move backward.
  virtual void SeekBackward(const KeyRange& key_range) = 0;
  virtual void Next() = 0;
  // When this returns false, check GetStatus().
  virtual bool IsValid() const = 0;
  virtual std::string_view GetKey() const = 0;
  virtual std::string_view GetValue() const = 0;
  virtual absl::Status GetStatus() const = 0;
  // The number of deleted entries that the last move stepped over, which is a measure of its cost.
  virtual size_t GetSkippedCount() const = 0;
};

// Bulk-loads records into a store, bypassing its WAL. They have no effect until IngestFile. Blocks
// on disk I/O.
class FileWriter {
 public:
  virtual ~FileWriter() = default;

  // Keys must be added in ascending order. Returns RESOURCE_EXHAUSTED if disk space is low.
  virtual absl::Status AddRecord(std::string_view key, std::string_view record) = 0;
  // Durably adds the records, of which there must be at least one. They replace existing records
  // with the same keys, regardless of timestamps.
  virtual absl::Status IngestFile() = 0;
};

// How the free disk space compares with the reserve that deletions and compactions need.
enum class DiskSpace : uint8_t {
  kSufficient,
  kLow,  // Near the reserve: no new value may be admitted, but those in flight may be stored.
  kReserveOnly,  // No value may be stored.
};

// A snapshot of a store's statistics, for monitoring.
struct StorageStats {
  uint64_t file_bytes = 0;
  uint64_t memtable_bytes = 0;
  uint64_t block_cache_bytes = 0;
  uint64_t level0_file_count = 0;
  uint64_t pending_compaction_bytes = 0;
  uint64_t running_compaction_count = 0;
  // Whether writes are delayed or stopped so that compaction can catch up.
  bool is_write_stalled = false;
  // The file system's capacity and available space. Both are 0 if they are unknown.
  uint64_t disk_bytes = 0;
  uint64_t disk_free_bytes = 0;
};

// The read side of a Store. Reads see only durable data. Corrupt data is reported as DATA_LOSS and
// never returned. Thread-safe.
class StoreReader {
 public:
  virtual ~StoreReader() = default;

  // Leaves `value` empty if `key` is absent. May block on a disk read.
  virtual absl::Status ReadValue(ColumnFamily column_family, std::string_view key,
                                 std::string& value) = 0;

  // Yields every record whose `hlc` is above `newer_than_hlc`. It may omit any other record, or
  // yield a stale version of it.
  virtual std::unique_ptr<Iterator> MakeIterator(ColumnFamily column_family,
                                                 uint64_t newer_than_hlc) = 0;

  // The maximum value passed to AdvanceClock in any committed batch.
  virtual uint64_t GetClock() const = 0;
  // Increases with every commit, before its `on_committed` is called. It never decreases across a
  // crash, reopening or salvage, so a lower value proves that the store was replaced by an older
  // copy.
  virtual uint64_t GetDurableSequence() const = 0;
  virtual bool IsWritable() const = 0;
  // The first corruption detected, or else the error that made the store read-only.
  virtual absl::Status GetHealthStatus() const = 0;
  // May block on a lock or on disk I/O.
  virtual StorageStats GetStats() const = 0;
  // Advisory: the store itself rejects only bulk loads.
  virtual DiskSpace GetDiskSpace() const = 0;
  bool IsDiskFull() const { return GetDiskSpace() != DiskSpace::kSufficient; }
  // Estimates the uncompressed size of the records in `key_range` that are in files, including
  // deleted and overwritten ones. Each has kStoredEntryOverheadBytes. May block on disk I/O.
  virtual uint64_t EstimateStoredBytes(const KeyRange& key_range) const = 0;
};

// A node's storage engine. After a failed write it completes no further commit, as if it had
// crashed, but serves reads until the node is restarted. Thread-safe.
class Store : public StoreReader {
 public:
  // Writes and syncs `batch`, in a group commit with any other queued batches, then calls
  // `on_committed` on another thread. Batches commit in submission order. `batch` must stay
  // unchanged until the callback.
  virtual void CommitBatch(const WriteBatch& batch, Callback on_committed) = 0;
  virtual std::unique_ptr<FileWriter> MakeFileWriter() = 0;
  // Queues a compaction that frees the space of the deleted and overwritten entries in `key_range`.
  // It is skipped unless the disk can hold a copy of the other entries, which have `live_bytes`.
  virtual void RequestCompaction(KeyRange key_range, uint64_t live_bytes) = 0;
  virtual bool HasPendingCompaction() const = 0;
};

}  // namespace gyre::storage
