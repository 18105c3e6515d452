#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/check.h"
#include "storage/metadata_files.h"
#include "storage/store.h"
#include "tests/simulation/scheduler.h"

namespace gyre::sim {

inline absl::Status MakeDiskFullError() {
  return absl::ResourceExhaustedError("no space left on device");
}

// The data that a node has synced. It outlives the node's processes.
class Disk : public storage::MetadataFiles {
 public:
  using Rows = std::map<std::string, std::string, std::less<>>;

  const Rows& GetRows(storage::ColumnFamily column_family) const {
    return *column_families_[static_cast<int>(column_family)];
  }
  void DiscardStore();
  // Removes the bad blocks and records their key ranges as lost. Each entry in a bad block is kept,
  // deleted or reverted to an earlier version. Returns false if `is_corrupt` is set.
  bool SalvageStore(Scheduler& scheduler);
  // Replaces the contents with those of `snapshot`, an earlier copy of this disk.
  void RestoreSnapshot(const Disk& snapshot);
  uint64_t GetSequence() const { return sequence_; }

  absl::StatusOr<std::string> LoadFile(const std::string& name) override {
    return metadata_files_[name];
  }
  absl::Status SaveFile(const std::string& name, const std::string& bytes) override;
  absl::Status RaiseFormat(int version) override {
    if (version > format_version_ && is_full) return MakeDiskFullError();
    format_version_ = std::max(format_version_, version);
    return absl::OkStatus();
  }
  int GetFormatVersion() const { return format_version_; }

  std::function<void(const std::string& name, const std::string& bytes)> on_save;
  Duration sync_time_max = 1ms;
  bool is_full = false;  // Every write fails.
  storage::DiskSpace space = storage::DiskSpace::kSufficient;
  // If set, reads of records fail, and the store is unhealthy from the first such read. A salvage
  // cannot repair it.
  bool is_corrupt = false;
  // Reads in `key_range` fail in the same way. Reads of the metadata column family do not: only a
  // salvage reports that data as lost.
  struct BadBlock {
    storage::ColumnFamily column_family;
    storage::KeyRange key_range;
  };
  std::vector<BadBlock> bad_blocks;
  bool does_compaction_stop_writes = true;

 private:
  friend class SimStore;

  Rows& GetMutableRows(storage::ColumnFamily column_family);
  void ApplyBatch(const storage::WriteBatch& batch);

  // Shared with open iterators, and copied on write.
  std::array<std::shared_ptr<Rows>, storage::kColumnFamilyCount> column_families_ = {
      std::make_shared<Rows>(), std::make_shared<Rows>(), std::make_shared<Rows>()};
  // Earlier versions of overwritten or deleted entries, as a lower LSM level may still hold them.
  std::array<Rows, storage::kColumnFamilyCount> shadowed_rows_;
  int format_version_ = 1;
  uint64_t clock_ = 0;
  uint64_t sequence_ = 0;
  std::map<std::string, std::string> metadata_files_;
};

// One process's view of a Disk. It exercises all the nondeterminism that storage::Store allows.
class SimStore : public storage::Store {
 public:
  SimStore(Scheduler& scheduler, Disk& disk)
      : scheduler_(scheduler), disk_(disk), writer_(scheduler) {}

  // Persists a random prefix of the unsynced commits, and loses the rest. Must be called before
  // their batches are destroyed.
  void SimulatePowerLoss();
  // If the disk has a bad block, marks the store unhealthy, and may make it read-only.
  void SimulateCompaction();

  absl::Status ReadValue(storage::ColumnFamily column_family, std::string_view key,
                         std::string& value) override;
  void CommitBatch(const storage::WriteBatch& batch, Callback done) override;
  std::unique_ptr<storage::Iterator> MakeIterator(storage::ColumnFamily column_family,
                                                  uint64_t newer_than) override;
  std::unique_ptr<storage::FileWriter> MakeFileWriter() override;

  uint64_t GetClock() const override { return disk_.clock_; }
  uint64_t GetDurableSequence() const override { return disk_.sequence_; }
  bool IsWritable() const override { return is_writable_; }
  absl::Status GetHealthStatus() const override { return health_; }
  storage::StorageStats GetStats() const override { return {}; }
  storage::DiskSpace GetDiskSpace() const override { return disk_.space; }
  // A Disk has no garbage.
  uint64_t EstimateStoredBytes(const storage::KeyRange& /*key_range*/) const override { return 0; }
  void RequestCompaction(storage::KeyRange /*key_range*/, uint64_t /*live_bytes*/) override {
    GYRE_CHECK(false);
  }
  bool HasPendingCompaction() const override { return false; }

 private:
  class SimFileWriter;
  class SimIterator;
  struct UnsyncedCommit {
    const storage::WriteBatch* batch;
    Callback done;
  };

  absl::Status CheckReadable(storage::ColumnFamily column_family,
                             const storage::KeyRange& key_range);
  void ScheduleSync();

  Scheduler& scheduler_;
  Disk& disk_;
  SimLoop writer_;
  std::deque<UnsyncedCommit> unsynced_commits_;
  bool is_writable_ = true;
  absl::Status health_;
};

}  // namespace gyre::sim
