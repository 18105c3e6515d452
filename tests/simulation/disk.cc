#include "tests/simulation/disk.h"

#include "runtime/check.h"
#include "storage/lost_key_ranges.h"
#include "storage/record.h"

namespace gyre::sim {
using storage::ColumnFamily;

class SimStore::SimIterator : public storage::Iterator {
 public:
  SimIterator(SimStore& store, ColumnFamily column_family, uint64_t skip_through_hlc)
      : store_(store),
        column_family_(column_family),
        rows_(store.disk_.column_families_[static_cast<int>(column_family)]),
        skip_through_hlc_(skip_through_hlc) {}

  void Seek(const storage::KeyRange& key_range) override {
    remaining_rows_.clear();
    status_ = store_.CheckReadable(column_family_, key_range);
    for (auto row = rows_->lower_bound(key_range.begin);
         status_.ok() && row != rows_->end() && row->first < key_range.end; ++row) {
      if (skip_through_hlc_ == 0 ||
          storage::DecodeTrustedRecord(row->second).timestamp.hlc > skip_through_hlc_) {
        remaining_rows_.push_back(&*row);
      }
    }
    std::ranges::reverse(remaining_rows_);
  }
  void SeekBackward(const storage::KeyRange& key_range) override {
    Seek(key_range);
    std::ranges::reverse(remaining_rows_);
  }
  void Next() override { remaining_rows_.pop_back(); }
  bool IsValid() const override { return !remaining_rows_.empty(); }
  std::string_view GetKey() const override { return remaining_rows_.back()->first; }
  std::string_view GetValue() const override { return remaining_rows_.back()->second; }
  absl::Status GetStatus() const override { return status_; }
  // Any value is allowed. This one is above the threshold for caching at one move in three.
  size_t GetSkippedCount() const override { return store_.scheduler_.DrawBelow(3) == 0 ? 1000 : 0; }

 private:
  SimStore& store_;
  const ColumnFamily column_family_;
  const std::shared_ptr<const Disk::Rows> rows_;
  const uint64_t skip_through_hlc_;
  absl::Status status_;
  std::vector<const Disk::Rows::value_type*> remaining_rows_;
};

void Disk::DiscardStore() {
  for (auto& column_family : column_families_) column_family = std::make_shared<Rows>();
  shadowed_rows_ = {};
  clock_ = sequence_ = 0;
  is_corrupt = false;
  bad_blocks.clear();
}

bool Disk::SalvageStore(Scheduler& scheduler) {
  if (is_corrupt) return false;
  storage::LostKeyRanges lost_keys = *storage::DecodeLostKeyRanges(
      GetMutableRows(ColumnFamily::kMeta)[storage::kLostKeyRangesKey]);
  for (const auto& [column_family, key_range] : std::exchange(bad_blocks, {})) {
    Rows& rows = GetMutableRows(column_family);
    std::erase_if(rows, [&](const auto& row) {
      return key_range.Contains(row.first) && scheduler.DrawBernoulli(0.7);
    });
    for (const auto& row : shadowed_rows_[static_cast<int>(column_family)]) {
      if (key_range.Contains(row.first) && scheduler.DrawBernoulli(0.5)) rows.insert(row);
    }
    if (column_family == ColumnFamily::kMeta) {
      lost_keys.has_lost_metadata = true;
    } else {
      lost_keys.items.Add(key_range);
    }
  }
  GetMutableRows(ColumnFamily::kMeta)[storage::kLostKeyRangesKey] =
      storage::EncodeLostKeyRanges(lost_keys);
  ++sequence_;
  return true;
}

void Disk::RestoreSnapshot(const Disk& snapshot) {
  const std::pair capacity(is_full, space);
  const int format_version = format_version_;  // An operator would not run an older program.
  *this = snapshot;
  format_version_ = format_version;
  std::tie(is_full, space) = capacity;
}

absl::Status Disk::SaveFile(const std::string& name, const std::string& bytes) {
  if (is_full) return MakeDiskFullError();
  metadata_files_[name] = bytes;
  if (on_save) on_save(name, bytes);
  return absl::OkStatus();
}

Disk::Rows& Disk::GetMutableRows(ColumnFamily column_family) {
  std::shared_ptr<Rows>& rows = column_families_[static_cast<int>(column_family)];
  if (rows.use_count() > 1) rows = std::make_shared<Rows>(*rows);
  return *rows;
}

void Disk::ApplyBatch(const storage::WriteBatch& batch) {
  clock_ = std::max(clock_, batch.GetClock());
  ++sequence_;
  for (size_t i = 0; i < batch.GetMutationCount(); ++i) {
    const auto [kind, column_family, key, value] = batch[i];
    Rows& rows = GetMutableRows(column_family);
    if (const auto row = rows.find(key); row != rows.end() && sequence_ % 2 == 0) {
      shadowed_rows_[static_cast<int>(column_family)][row->first] = row->second;
    }
    if (kind == storage::WriteBatch::MutationKind::kPut) {
      rows[std::string(key)] = value;
    } else if (kind == storage::WriteBatch::MutationKind::kDelete) {
      rows.erase(std::string(key));
    } else {
      rows.erase(rows.lower_bound(key), rows.lower_bound(value));
    }
  }
}

void SimStore::SimulatePowerLoss() {
  writer_.StopCallbacks();
  if (disk_.is_full) return;
  for (size_t i = 0; i < unsynced_commits_.size() && scheduler_.DrawBernoulli(0.3); ++i) {
    disk_.ApplyBatch(*unsynced_commits_[i].batch);
  }
}

absl::Status SimStore::CheckReadable(ColumnFamily column_family,
                                     const storage::KeyRange& key_range) {
  const auto is_overlapping = [&](const Disk::BadBlock& block) {
    return block.column_family == column_family && column_family != ColumnFamily::kMeta &&
           !block.key_range.Intersect(key_range).IsEmpty();
  };
  if (!(disk_.is_corrupt && column_family == ColumnFamily::kRecords) &&
      std::ranges::none_of(disk_.bad_blocks, is_overlapping)) {
    return absl::OkStatus();
  }
  return health_ = absl::DataLossError("block checksum mismatch");
}

absl::Status SimStore::ReadValue(ColumnFamily column_family, std::string_view key,
                                 std::string& value) {
  const auto row = disk_.GetRows(column_family).find(key);
  value = row == disk_.GetRows(column_family).end() ? "" : row->second;
  return CheckReadable(column_family, {std::string(key), std::string(key) + '\0'});
}

void SimStore::SimulateCompaction() {
  if (disk_.bad_blocks.empty()) return;
  health_ = absl::DataLossError("block checksum mismatch in a compaction");
  if (disk_.does_compaction_stop_writes && unsynced_commits_.empty() &&
      scheduler_.DrawBernoulli(0.5)) {
    is_writable_ = false;
  }
}

void SimStore::CommitBatch(const storage::WriteBatch& batch, Callback done) {
  if (!is_writable_) return;
  unsynced_commits_.push_back({&batch, std::move(done)});
  if (unsynced_commits_.size() == 1) ScheduleSync();
}

void SimStore::ScheduleSync() {
  writer_.ScheduleAfter(scheduler_.DrawDuration(50us, disk_.sync_time_max), [this] {
    if (disk_.is_full) {
      is_writable_ = false;
      health_.Update(MakeDiskFullError());
      return;
    }
    for (size_t group_size = 1 + scheduler_.DrawBelow(unsynced_commits_.size()); group_size > 0;
         --group_size) {
      disk_.ApplyBatch(*unsynced_commits_.front().batch);
      unsynced_commits_.front().done();
      unsynced_commits_.pop_front();
    }
    if (!unsynced_commits_.empty()) ScheduleSync();
  });
}

std::unique_ptr<storage::Iterator> SimStore::MakeIterator(ColumnFamily column_family,
                                                          uint64_t newer_than) {
  return std::make_unique<SimIterator>(*this, column_family,
                                       scheduler_.DrawBernoulli(0.5) ? newer_than : 0);
}

class SimStore::SimFileWriter : public storage::FileWriter {
 public:
  explicit SimFileWriter(Disk& disk) : disk_(disk) {}

  absl::Status AddRecord(std::string_view key, std::string_view record) override {
    GYRE_CHECK(rows_.IsEmpty() || rows_[rows_.GetMutationCount() - 1].key < key);
    if (disk_.space != storage::DiskSpace::kSufficient) return MakeDiskFullError();
    rows_.Put(ColumnFamily::kRecords, key, record);
    return absl::OkStatus();
  }
  absl::Status IngestFile() override {
    GYRE_CHECK(!rows_.IsEmpty());
    if (disk_.is_full) return MakeDiskFullError();
    disk_.ApplyBatch(rows_);
    return absl::OkStatus();
  }

 private:
  Disk& disk_;
  storage::WriteBatch rows_;
};

std::unique_ptr<storage::FileWriter> SimStore::MakeFileWriter() {
  return std::make_unique<SimFileWriter>(disk_);
}

}  // namespace gyre::sim
