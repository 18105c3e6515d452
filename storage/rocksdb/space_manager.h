#pragma once

// Private to storage/.

#include <rocksdb/sst_file_manager.h>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <thread>

#include "storage/rocksdb/rocks_database.h"

namespace gyre::storage {

// Keeps a store able to delete data when its disk fills up, and runs the compactions that free
// space.
//
// The reserve is enough to flush the memtables and to compact the store. Writers honour it through
// GetDiskSpace. Other processes do not, so the part for a flush is also allocated as an unlinked
// ballast file, which is released in steps, as the store needs it. Thread-safe.
class SpaceManager {
 public:
  // `file_manager` must be that of `database`, and come from MakeFileManager. `scratch_directory`
  // must exist.
  SpaceManager(const RocksDatabase& database, std::shared_ptr<rocksdb::SstFileManager> file_manager,
               const std::filesystem::path& scratch_directory, size_t memtable_bytes);
  // Cancels the running compaction.
  ~SpaceManager();

  // Returns a file manager that defers any compaction for whose output there is no space.
  static std::shared_ptr<rocksdb::SstFileManager> MakeFileManager(
      std::shared_ptr<rocksdb::FileSystem> file_system, const std::filesystem::path& directory);

  // Measures the disk. Call it a few times per second, after each kRefreshBytes of writes, and
  // before each write unless the space is sufficient.
  void RefreshDiskSpace();
  static constexpr size_t kRefreshBytes = size_t{1} << 20;

  DiskSpace GetDiskSpace() const { return disk_space_.load(std::memory_order_relaxed); }
  bool HasSpaceToFlush() const { return free_bytes_after_flush_ > 0; }

  // These have the contracts of those in Store.
  void RequestCompaction(KeyRange key_range, uint64_t live_bytes);
  bool HasPendingCompaction() const;

 private:
  struct CompactionRequest {
    KeyRange key_range;
    uint64_t live_bytes;
  };

  void ResizeBallast(int64_t bytes);
  void RunCompactionLoop(const std::stop_token& stop_token);
  void CompactKeyRange(const CompactionRequest& request);

  const RocksDatabase& database_;
  const std::shared_ptr<rocksdb::SstFileManager> file_manager_;
  const int64_t compaction_reserve_max_;
  std::atomic<DiskSpace> disk_space_ = DiskSpace::kSufficient;
  std::atomic<int64_t> free_bytes_after_flush_ = 0;  // What would be free after a flush.
  std::atomic<bool> is_space_check_disabled_ = false;
  std::atomic<bool> is_stopping_ = false;

  std::mutex ballast_mutex_;  // Guards the next two members, and serializes RefreshDiskSpace.
  int ballast_descriptor_ = -1;
  int64_t ballast_bytes_ = 0;

  mutable std::mutex queue_mutex_;  // Guards `requests_`, whose front is the running one.
  std::deque<CompactionRequest> requests_;
  std::condition_variable_any request_queued_;
  std::jthread compaction_thread_;
};

}  // namespace gyre::storage
