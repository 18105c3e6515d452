#include "storage/rocksdb/space_manager.h"

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <functional>
#include <utility>

#include "runtime/log.h"
#include "storage/rocksdb/rocks_options.h"
#include "storage/rocksdb/rocks_stats.h"

namespace gyre::storage {
namespace {

using PropertyNames = rocksdb::DB::Properties;

constexpr int64_t kMiB = int64_t{1} << 20;
// The part of the reserve for the WAL entries of deletions, and for metadata.
constexpr int64_t kLogReserveBytes = 16 * kMiB;
// The ballast leaves this much free, besides the space for a flush and a compaction.
constexpr int64_t kFreeBytesMin = 8 * kMiB;
constexpr int64_t kBallastStepBytes = 4 * kMiB;
// The margin between DiskSpace::kLow and kReserveOnly is a 16th of the disk, up to this.
constexpr int64_t kMarginBytesMax = 128 * kMiB;
// RocksDB limits the input of one compaction to 25 files of the target size.
constexpr int64_t kCompactionFileCountMax = 32;
// SstFileManager fails the store above its limit, but only defers a compaction that comes within a
// buffer of it. So the limit is unreachable, and the buffer is all of it but the available space.
constexpr int64_t kUnreachableBytes = int64_t{1} << 60;

void SetCompactionSpace(rocksdb::SstFileManager& file_manager, int64_t bytes) {
  const int64_t allowed_bytes = file_manager.GetTotalSize() + std::max<int64_t>(bytes, 0);
  file_manager.SetCompactionBufferSize(kUnreachableBytes -
                                       std::min(allowed_bytes, kUnreachableBytes));
}

}  // namespace

std::shared_ptr<rocksdb::SstFileManager> SpaceManager::MakeFileManager(
    std::shared_ptr<rocksdb::FileSystem> file_system, const std::filesystem::path& directory) {
  std::shared_ptr<rocksdb::SstFileManager> file_manager(rocksdb::NewSstFileManager(
      rocksdb::Env::Default(), std::move(file_system), /*info_log=*/nullptr, /*trash_dir=*/"",
      /*rate_bytes_per_sec=*/0, /*delete_existing_trash=*/false, /*status=*/nullptr,
      /*max_trash_db_ratio=*/0, /*bytes_max_delete_chunk=*/0));
  file_manager->SetMaxAllowedSpaceUsage(kUnreachableBytes);
  std::error_code error;
  const uintmax_t free_bytes = std::filesystem::space(directory, error).available;
  if (!error) SetCompactionSpace(*file_manager, free_bytes);
  return file_manager;
}

SpaceManager::SpaceManager(const RocksDatabase& database,
                           std::shared_ptr<rocksdb::SstFileManager> file_manager,
                           const std::filesystem::path& scratch_directory, size_t memtable_bytes)
    : database_(database),
      file_manager_(std::move(file_manager)),
      compaction_reserve_max_(kCompactionFileCountMax * ComputeTargetFileBytes(memtable_bytes)) {
  // Unlinked, so that it disappears with the process and no copy of the directory includes it.
  const std::filesystem::path ballast_path = scratch_directory / "ballast";
  ballast_descriptor_ =
      open(ballast_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  unlink(ballast_path.c_str());
  RefreshDiskSpace();
  compaction_thread_ = std::jthread(std::bind_front(&SpaceManager::RunCompactionLoop, this));
}

SpaceManager::~SpaceManager() {
  is_stopping_ = true;
  compaction_thread_ = {};
  if (ballast_descriptor_ >= 0) close(ballast_descriptor_);
}

void SpaceManager::RefreshDiskSpace() {
  const std::lock_guard lock(ballast_mutex_);
  const auto read_property = [&](const std::string& name) {
    uint64_t value = 0;
    database_.GetDb().GetIntProperty(name, &value);
    return value;
  };
  const StorageStats stats = ReadSizeStats(database_.GetDb());
  const int64_t unflushed_bytes = stats.memtable_bytes;
  // A file system that reports no size has no known limit.
  const int64_t available_bytes =
      stats.disk_bytes == 0 ? kUnreachableBytes : stats.disk_free_bytes + ballast_bytes_;
  const int64_t reserve_bytes =
      kLogReserveBytes +
      std::min<int64_t>(stats.file_bytes + unflushed_bytes, compaction_reserve_max_);
  const int64_t margin_bytes = std::min<int64_t>(stats.disk_bytes / 16, kMarginBytesMax);
  // The output of a running compaction, and the files that it has replaced, are part of the
  // reserve.
  const int64_t usable_bytes =
      available_bytes + std::max<int64_t>(file_manager_->GetTotalSize() - stats.file_bytes, 0);
  const auto classify = [&](int64_t bytes) {
    return bytes < reserve_bytes                  ? DiskSpace::kReserveOnly
           : bytes < reserve_bytes + margin_bytes ? DiskSpace::kLow
                                                  : DiskSpace::kSufficient;
  };
  // So is the unfinished file of each running job. Its size is unknown, so the state changes only
  // if it would at any size.
  const int64_t job_count = read_property(PropertyNames::kNumRunningCompactions) +
                            read_property(PropertyNames::kNumRunningFlushes);
  const int64_t unfinished_bytes_max =
      job_count * std::min<int64_t>(stats.file_bytes + unflushed_bytes,
                                    compaction_reserve_max_ / kCompactionFileCountMax);
  const DiskSpace disk_space = std::clamp(
      GetDiskSpace(), classify(usable_bytes + unfinished_bytes_max), classify(usable_bytes));
  if (disk_space_.exchange(disk_space) == DiskSpace::kSufficient &&
      disk_space != DiskSpace::kSufficient)
    LogWarning("disk full: {} MiB are left, and reserved for deletions", available_bytes / kMiB);
  free_bytes_after_flush_ = available_bytes - unflushed_bytes - kMiB;
  // If a deferred compaction stops the writes, it is better for it to try, and to fail the store.
  const bool is_compaction_forced =
      is_space_check_disabled_ || read_property(PropertyNames::kIsWriteStopped) != 0;
  if (disk_space == DiskSpace::kSufficient) {
    // A flush or a compaction may start at any time, and does not wait for the ballast to be
    // released.
    const int64_t unneeded_bytes = free_bytes_after_flush_ -
                                   std::min<int64_t>(stats.file_bytes, compaction_reserve_max_) -
                                   kFreeBytesMin;
    ResizeBallast(std::min(unflushed_bytes + kLogReserveBytes, unneeded_bytes));
  } else if (is_compaction_forced || job_count > 0) {
    ResizeBallast(0);
  } else {
    // The process that is filling the disk would also take whatever is released early.
    ResizeBallast(std::min<int64_t>(ballast_bytes_, free_bytes_after_flush_ - kRefreshBytes));
  }
  SetCompactionSpace(*file_manager_, is_compaction_forced
                                         ? kUnreachableBytes
                                         : free_bytes_after_flush_ - ballast_bytes_);
}

// Some file systems cannot allocate space in advance, and then there is no ballast.
void SpaceManager::ResizeBallast(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 0) / kBallastStepBytes * kBallastStepBytes;
  if (bytes == ballast_bytes_) return;
  const int result = bytes > ballast_bytes_
                         ? fallocate(ballast_descriptor_, 0, ballast_bytes_, bytes - ballast_bytes_)
                         : ftruncate(ballast_descriptor_, bytes);
  if (result == 0) ballast_bytes_ = bytes;
}

void SpaceManager::RequestCompaction(KeyRange key_range, uint64_t live_bytes) {
  const std::lock_guard lock(queue_mutex_);
  requests_.push_back({std::move(key_range), live_bytes});
  request_queued_.notify_one();
}

bool SpaceManager::HasPendingCompaction() const {
  const std::lock_guard lock(queue_mutex_);
  return !requests_.empty();
}

void SpaceManager::RunCompactionLoop(const std::stop_token& stop_token) {
  std::unique_lock lock(queue_mutex_);
  while (request_queued_.wait(lock, stop_token, [&] { return !requests_.empty(); }) &&
         !is_stopping_) {
    const CompactionRequest request = requests_.front();
    lock.unlock();
    CompactKeyRange(request);
    lock.lock();
    requests_.pop_front();
  }
}

// A failure reaches the store's listener as a background error.
void SpaceManager::CompactKeyRange(const CompactionRequest& request) {
  RefreshDiskSpace();
  rocksdb::DB& db = database_.GetDb();
  const RangeSizes sizes = EstimateRangeSizes(db, request.key_range);
  const double output_bytes =
      request.live_bytes * (sizes.file_bytes + 1.0) / (sizes.raw_bytes + 1.0);
  // RocksDB compacts a large key range in steps.
  if (std::min<double>(output_bytes, compaction_reserve_max_ / 2.0) >= free_bytes_after_flush_)
    return;
  // A WAL is deleted only when all column families have been flushed.
  rocksdb::FlushOptions flush_options;
  flush_options.allow_write_stall = true;
  if (!db.Flush(flush_options, database_.GetFamilies()).ok()) return;

  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.allow_write_stall = true;
  options.canceled = &is_stopping_;
  // The space check assumes that the output is as large as the input.
  options.exclusive_manual_compaction = is_space_check_disabled_ =
      GetDiskSpace() != DiskSpace::kSufficient;
  RefreshDiskSpace();
  const rocksdb::Slice begin(request.key_range.begin);
  const rocksdb::Slice end(request.key_range.end);
  for (const ColumnFamily column_family : {ColumnFamily::kRecords, ColumnFamily::kPromises})
    db.CompactRange(options, database_.GetFamily(column_family), &begin, &end)
        .PermitUncheckedError();
  is_space_check_disabled_ = false;
  RefreshDiskSpace();
}

}  // namespace gyre::storage
