#include "storage/rocksdb/rocks_store.h"

#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/listener.h>

#include <rocksdb/perf_context.h>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/format.h"
#include "storage/lost_key_ranges.h"
#include "storage/rocksdb/checked_file_system.h"
#include "storage/rocksdb/file_watcher.h"
#include "storage/rocksdb/max_timestamp_property.h"
#include "storage/rocksdb/rocks_database.h"
#include "storage/rocksdb/rocks_options.h"
#include "storage/rocksdb/rocks_sst_writer.h"
#include "storage/rocksdb/rocks_stats.h"
#include "storage/rocksdb/rocks_status.h"
#include "storage/rocksdb/space_manager.h"

namespace gyre::storage {
namespace {

constexpr Duration kFileCheckInterval = 500ms;
// An idle flush requires more than memtable_bytes / kIdleFlushDivisor, to avoid tiny SST files.
constexpr size_t kIdleFlushDivisor = 16;

// Records the errors of foreground operations and of RocksDB's background threads.
class StoreHealthTracker : public rocksdb::EventListener {
 public:
  absl::Status RecordReadStatus(const rocksdb::Status& status) {
    absl::Status result = ConvertRocksStatus(status);
    if (status.IsCorruption()) RecordError(result);
    return result;
  }
  void RecordWriteFailure(const rocksdb::Status& status) {
    RecordError(ConvertRocksStatus(status));
    is_writable_ = false;
  }

  bool IsWritable() const { return is_writable_.load(std::memory_order_relaxed); }
  absl::Status GetStatus() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  void OnBackgroundError(rocksdb::BackgroundErrorReason /*reason*/,
                         rocksdb::Status* status) override {
    RecordWriteFailure(*status);
  }
  // The only safe recovery is to reopen the store: after a failed sync the open WAL is unreliable.
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*status*/,
                            bool* auto_recovery) override {
    *auto_recovery = false;
  }

 private:
  void RecordError(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    if (status_.ok() || (absl::IsDataLoss(status) && !absl::IsDataLoss(status_))) status_ = status;
  }

  mutable std::mutex mutex_;
  absl::Status status_;
  std::atomic<bool> is_writable_ = true;
};

class RocksIterator : public Iterator {
 public:
  RocksIterator(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* family, uint64_t newer_than_hlc,
                StoreHealthTracker& health)
      : health_(health) {
    rocksdb::ReadOptions options;
    options.fill_cache = false;
    // Without bounds, advancing past the end of the key range would scan all the deletions after
    // it.
    options.iterate_upper_bound = &end_slice_;
    options.iterate_lower_bound = &begin_slice_;
    options.table_filter = [this, newer_than_hlc](const rocksdb::TableProperties& file) {
      monitor_.OnTableOpened();
      return newer_than_hlc == 0 || MayAffectRecordsAbove(file, newer_than_hlc);
    };
    monitor_.RunMonitored([&] { iterator_.reset(db.NewIterator(options, family)); });
  }

  void Seek(const KeyRange& key_range) override {
    SetBounds(key_range, /*is_backward=*/false);
    MoveIterator([&] { iterator_->Seek(key_range.begin); });
  }
  void SeekBackward(const KeyRange& key_range) override {
    SetBounds(key_range, /*is_backward=*/true);
    MoveIterator([&] { iterator_->SeekToLast(); });
  }
  void Next() override {
    MoveIterator([&] { is_backward_ ? iterator_->Prev() : iterator_->Next(); });
  }
  bool IsValid() const override { return is_valid_; }
  std::string_view GetKey() const override { return iterator_->key().ToStringView(); }
  std::string_view GetValue() const override { return iterator_->value().ToStringView(); }
  absl::Status GetStatus() const override { return status_; }
  size_t GetSkippedCount() const override { return skipped_count_; }

 private:
  // An error is permanent, since RocksDB does not read a failed block again after a seek, and so
  // `monitor_` would miss it.
  template <typename Operation>
  void MoveIterator(const Operation& operation) {
    if (!status_.ok()) return;
    const uint64_t& thread_skipped_count =
        rocksdb::get_perf_context()->internal_delete_skipped_count;
    const uint64_t initial_skipped_count = thread_skipped_count;
    monitor_.RunMonitored(operation);
    skipped_count_ = thread_skipped_count - initial_skipped_count;
    const rocksdb::Status& read_status = monitor_.GetStatus();
    is_valid_ = read_status.ok() && iterator_->Valid();
    if (!is_valid_)
      status_ = health_.RecordReadStatus(read_status.ok() ? iterator_->status() : read_status);
  }

  void SetBounds(const KeyRange& key_range, bool is_backward) {
    key_range_ = key_range;
    begin_slice_ = key_range_.begin;
    end_slice_ = key_range_.end;
    is_backward_ = is_backward;
  }

  StoreHealthTracker& health_;
  ReadMonitor monitor_;
  absl::Status status_;
  bool is_valid_ = false;
  size_t skipped_count_ = 0;
  KeyRange key_range_;
  bool is_backward_ = false;
  rocksdb::Slice begin_slice_;
  rocksdb::Slice end_slice_;
  std::unique_ptr<rocksdb::Iterator> iterator_;
};

class RocksStore : public Store {
 public:
  ~RocksStore() override {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    commit_queued_.notify_one();

    stop_requested_.notify_one();

    if (file_checker_.joinable()) file_checker_.join();
    if (db_ == nullptr) return;
    CheckFiles();  // Closing deletes unknown files, which it must not do in a replaced directory.
    rocksdb::CancelAllBackgroundWork(db_);  // Also ends a write stall.
    if (writer_.joinable()) writer_.join();
    space_manager_.reset();
    database_.reset();
  }

  absl::Status Open(const StoreOptions& options) {
    scratch_directory_ = options.path / "scratch";
    const auto on_corruption = [health = health_, scratch = scratch_directory_](
                                   const std::string& path, const rocksdb::Status& status) {
      // An old MANIFEST may be deleted at any time, and a scratch file is not yet part of the
      // store.
      if (path.ends_with(".sst") && std::filesystem::path(path).parent_path() != scratch) {
        health->RecordReadStatus(status).IgnoreError();
      }
    };
    watcher_ = std::make_shared<FileWatcher>(MakeCheckedFileSystem(options.env, on_corruption),
                                             options.path);
    if (const rocksdb::Status status = watcher_->WatchExistingFiles(); !status.ok())
      return ConvertRocksStatus(status);
    rocksdb::DBOptions db_options = MakeDatabaseOptions(options);
    db_options.listeners.push_back(health_);
    db_options.sst_file_manager = SpaceManager::MakeFileManager(watcher_, options.path);
    auto database =
        RocksDatabase::Open(options, {watcher_, db_options, MakeColumnFamilies(options)});
    if (!database.ok()) return database.status();
    database_ = *std::move(database);
    db_ = &database_->GetDb();

    std::error_code ignored_error;
    std::filesystem::remove_all(scratch_directory_, ignored_error);
    // Reading the properties of all files detects corrupt table metadata.
    rocksdb::TablePropertiesCollection files;
    rocksdb::Status status = db_->GetEnv()->CreateDirIfMissing(scratch_directory_);
    if (status.ok()) status = db_->GetPropertiesOfAllTables(&files);
    if (!status.ok()) return ConvertRocksStatus(status);

    const absl::StatusOr<uint64_t> clock = database_->ReadClock();
    if (!clock.ok()) return clock.status();
    clock_ = *clock;

    space_manager_.emplace(*database_, db_options.sst_file_manager, scratch_directory_,
                           options.memtable_bytes);
    writer_ = std::thread([this, options] { RunGroupCommitLoop(options); });

    file_checker_ = std::thread([this] { RunFileCheckLoop(); });
    return absl::OkStatus();
  }

  absl::Status ReadValue(ColumnFamily column_family, std::string_view key,
                         std::string& value) override {
    const rocksdb::Status status = db_->Get(read_options_, GetFamily(column_family), key, &value);
    if (!status.ok()) value.clear();
    return status.IsNotFound() ? absl::OkStatus() : health_->RecordReadStatus(status);
  }

  void CommitBatch(const WriteBatch& batch, Callback on_committed) override {
    {
      const std::lock_guard lock(mutex_);
      pending_commits_.push_back({&batch, std::move(on_committed)});
    }
    commit_queued_.notify_one();
  }

  std::unique_ptr<Iterator> MakeIterator(ColumnFamily column_family,
                                         uint64_t newer_than_hlc) override {
    return std::make_unique<RocksIterator>(*db_, GetFamily(column_family), newer_than_hlc,
                                           *health_);
  }

  std::unique_ptr<FileWriter> MakeFileWriter() override {
    return MakeSstWriter(*database_, *space_manager_, MakeScratchPath());
  }

  uint64_t GetClock() const override { return clock_; }
  uint64_t GetDurableSequence() const override { return database_->GetDurableSequence(); }
  bool IsWritable() const override { return health_->IsWritable(); }
  absl::Status GetHealthStatus() const override { return health_->GetStatus(); }
  StorageStats GetStats() const override { return ReadStorageStats(*db_); }
  DiskSpace GetDiskSpace() const override { return space_manager_->GetDiskSpace(); }
  uint64_t EstimateStoredBytes(const KeyRange& key_range) const override {
    return EstimateRangeSizes(*db_, key_range).raw_bytes;
  }
  void RequestCompaction(KeyRange key_range, uint64_t live_bytes) override {
    space_manager_->RequestCompaction(std::move(key_range), live_bytes);
  }
  bool HasPendingCompaction() const override { return space_manager_->HasPendingCompaction(); }

 private:
  struct PendingCommit {
    const WriteBatch* batch;
    Callback on_committed;
  };

  rocksdb::ColumnFamilyHandle* GetFamily(ColumnFamily column_family) {
    return database_->GetFamily(column_family);
  }
  std::string MakeScratchPath() {
    return scratch_directory_ / FormatText("{}.sst", ++scratch_file_count_);
  }

  void RunGroupCommitLoop(const StoreOptions& options) {
    std::vector<PendingCommit> group;
    rocksdb::WriteBatch rocks_batch;
    const auto has_work = [&] { return is_stopping_ || !pending_commits_.empty(); };
    for (size_t bytes_since_idle = 0, bytes_since_refresh = 0;; group.clear()) {
      {
        std::unique_lock lock(mutex_);
        if (bytes_since_idle > options.memtable_bytes / kIdleFlushDivisor &&
            !commit_queued_.wait_for(lock, options.idle_flush_delay, has_work)) {
          lock.unlock();
          if (!space_manager_->HasSpaceToFlush()) continue;
          bytes_since_idle = 0;
          StartFlush();
          continue;
        }
        commit_queued_.wait(lock, has_work);
        if (is_stopping_) return;
        group.swap(pending_commits_);
      }
      if (!IsWritable()) continue;
      if (GetDiskSpace() != DiskSpace::kSufficient) space_manager_->RefreshDiskSpace();
      if (const rocksdb::Status status = WriteGroup(group, rocks_batch); !status.ok()) {
        health_->RecordWriteFailure(status);
        continue;
      }
      bytes_since_idle += rocks_batch.GetDataSize();
      bytes_since_refresh += rocks_batch.GetDataSize();
      for (PendingCommit& commit : group) commit.on_committed();
      if (bytes_since_refresh < SpaceManager::kRefreshBytes) continue;
      bytes_since_refresh = 0;
      space_manager_->RefreshDiskSpace();
    }
  }

  // A failure reaches StoreHealthTracker as a background error.
  void StartFlush() {
    rocksdb::FlushOptions options;
    options.wait = false;
    // Otherwise Flush blocks until it cannot cause a write stall.
    options.allow_write_stall = true;
    db_->Flush(options, database_->GetFamilies()).PermitUncheckedError();
  }

  rocksdb::Status WriteGroup(const std::vector<PendingCommit>& group,
                             rocksdb::WriteBatch& rocks_batch) {
    rocks_batch.Clear();
    uint64_t clock = clock_;
    for (const PendingCommit& commit : group) {
      const WriteBatch& batch = *commit.batch;
      clock = std::max(clock, batch.GetClock());
      for (size_t i = 0; i < batch.GetMutationCount(); ++i) {
        if (rocksdb::Status status = AddMutation(batch[i], rocks_batch); !status.ok())
          return status;
      }
    }
    rocksdb::Status status;
    // An empty batch would not advance the durable sequence number.
    if (clock > clock_ || rocks_batch.Count() == 0)
      status = database_->PutClock(clock, rocks_batch);
    if (status.ok()) status = database_->WriteDurably(rocks_batch);
    if (!status.ok()) return status;
    clock_ = clock;
    return status;
  }

  rocksdb::Status AddMutation(const WriteBatch::Mutation& mutation,
                              rocksdb::WriteBatch& rocks_batch) {
    if (mutation.column_family == ColumnFamily::kMeta && mutation.key == kLostKeyRangesKey &&
        mutation.kind != WriteBatch::MutationKind::kDeleteRange) {
      return database_->PutEssentialEntry(mutation.key, mutation.value, rocks_batch);
    }
    rocksdb::ColumnFamilyHandle* family = GetFamily(mutation.column_family);
    if (mutation.kind == WriteBatch::MutationKind::kPut)
      return rocks_batch.Put(family, mutation.key, mutation.value);
    if (mutation.kind == WriteBatch::MutationKind::kDelete)
      return rocks_batch.Delete(family, mutation.key);
    // A flush drops an empty range, and the MANIFEST would then lack its sequence number.
    if (mutation.key == mutation.value) return rocksdb::Status::OK();
    return rocks_batch.DeleteRange(family, mutation.key, mutation.value);
  }

  void CheckFiles() {
    if (const rocksdb::Status status = watcher_->CheckFiles(); !status.ok()) {
      health_->RecordWriteFailure(status);
    }
  }

  // Runs on its own thread, since a write stall or a compaction can block the other two for a long
  // time.
  void RunFileCheckLoop() {
    std::unique_lock lock(mutex_);
    while (
        !stop_requested_.wait_for(lock, kFileCheckInterval, [&] { return is_stopping_.load(); })) {
      lock.unlock();
      CheckFiles();
      space_manager_->RefreshDiskSpace();
      lock.lock();
    }
  }

  const std::shared_ptr<StoreHealthTracker> health_ = std::make_shared<StoreHealthTracker>();
  const rocksdb::ReadOptions read_options_;
  std::shared_ptr<FileWatcher> watcher_;
  std::unique_ptr<RocksDatabase> database_;
  rocksdb::DB* db_ = nullptr;  // Owned by `database_`.
  std::optional<SpaceManager> space_manager_;
  std::filesystem::path scratch_directory_;
  std::atomic<uint64_t> scratch_file_count_ = 0;
  std::atomic<uint64_t> clock_ = 0;

  std::mutex mutex_;  // Guards the next two members.
  std::vector<PendingCommit> pending_commits_;

  std::atomic<bool> is_stopping_ = false;
  std::condition_variable commit_queued_;

  std::condition_variable stop_requested_;
  std::thread writer_;

  std::thread file_checker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenRocksStore(const StoreOptions& options) {
  auto store = std::make_unique<RocksStore>();
  if (absl::Status status = store->Open(options); !status.ok()) return status;
  return store;
}

}  // namespace gyre::storage
