// Reads and compactions of a store with a corrupt SST file.

#include <sys/resource.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "tests/unit/storage/rocksdb/layered_store.h"

namespace gyre::storage {
namespace {

using absl::StatusCode;

class SstCorruptionTest : public LayeredStoreTest {
 protected:
  // Asserts that the iterator yields a prefix of the records, and all of them if it ends with OK.
  absl::Status ScanRecords(bool is_backward) {
    std::vector<std::pair<std::string, std::string>> expected(records_.begin(), records_.end());
    if (is_backward) std::ranges::reverse(expected);
    const auto iterator = store_->MakeIterator(ColumnFamily::kRecords, 0);
    is_backward ? iterator->SeekBackward(MakeTokenKeyRange(0, 1))
                : iterator->Seek(MakeTokenKeyRange(0, 1));
    size_t entry_count = 0;
    for (; iterator->IsValid(); iterator->Next(), ++entry_count) {
      if (entry_count == expected.size() || iterator->GetKey() != expected[entry_count].first ||
          iterator->GetValue() != expected[entry_count].second) {
        ADD_FAILURE() << "wrong entry at index " << entry_count << ", is_backward=" << is_backward;
        return iterator->GetStatus();
      }
    }
    EXPECT_TRUE(entry_count == expected.size() || !iterator->GetStatus().ok())
        << "is_backward=" << is_backward;
    return iterator->GetStatus();
  }

  // Asserts that each get returns the expected record or fails. Returns the first error.
  absl::Status GetRecords() {
    absl::Status first_error;
    for (const auto& [key, versions] : versions_) {
      std::string record;
      const absl::Status status = store_->ReadValue(ColumnFamily::kRecords, key, record);
      EXPECT_TRUE(record == (status.ok() ? versions.back().record : ""));
      first_error.Update(status);
    }
    return first_error;
  }

  // Returns whether the store has reported DATA_LOSS.
  bool ExpectCompleteOrDataLoss() {
    // An open store compacts range deletions away, which would change the files under test.
    disk_.InjectWriteFault(FaultyDisk::WriteSource::kCompaction, FaultyDisk::WriteFault::kNoSpace);
    if (const absl::Status status = TryOpenStore(); !status.ok()) {
      EXPECT_EQ(status.code(), StatusCode::kDataLoss) << status;
      return true;
    }
    bool has_failed = false;
    for (const absl::Status& status : {ScanRecords(false), ScanRecords(true), GetRecords()}) {
      if (status.ok()) continue;
      has_failed = true;
      EXPECT_EQ(status.code(), StatusCode::kDataLoss) << status;
      EXPECT_EQ(store_->GetHealthStatus().code(), StatusCode::kDataLoss);
    }
    return has_failed;
  }

  void CheckEachBlock(CorruptionKind corruption) {
    for (const SstFile& file : sst_files_) {
      for (const SstBlock& block : file.blocks) {
        SCOPED_TRACE(testing::Message() << file.path << " at " << block.offset);
        RestoreStore();
        CorruptBlock(file, block, corruption);
        const bool has_failed = ExpectCompleteOrDataLoss();
        // No range deletion hides the blocks of the newest file.
        if (block.kind == BlockKind::kData && file.layer == 3) {
          EXPECT_TRUE(has_failed);
        }
      }
    }
  }

  // Opens the store with a table cache too small to open every file in advance.
  void OpenWithFewDescriptors() {
    rlimit original = {};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &original), 0);
    const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &original); };
    const rlimit lowered{80, original.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
    OpenStore();
  }

  void StartCompaction() {
    WriteBatch batch;
    batch.DeleteRange(ColumnFamily::kRecords,
                      {MakeNumberedItemKey(1000), MakeNumberedItemKey(1000) + '\0'});
    CommitBatch(std::move(batch));
    store_->RequestCompaction(MakeTokenKeyRange(0, 1), 0);
  }
};

class EachBlockTest : public SstCorruptionTest, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override { BuildStore(/*has_range_deletions=*/GetParam()); }
};

TEST_P(EachBlockTest, ABitFlipGivesCompleteResultsOrDataLoss) {
  ASSERT_FALSE(ExpectCompleteOrDataLoss());
  CheckEachBlock(CorruptionKind::kBitFlip);
}

TEST_P(EachBlockTest, AReadErrorGivesCompleteResultsOrDataLoss) {
  CheckEachBlock(CorruptionKind::kReadError);
}

INSTANTIATE_TEST_SUITE_P(RangeDeletions, EachBlockTest, testing::Bool());

TEST_F(SstCorruptionTest, AFlipOfAnyFooterBitGivesCompleteResultsOrDataLoss) {
  BuildStore(/*has_range_deletions=*/false);
  const SstFile& file = sst_files_[1];
  // The checksum type, the block handles and the format version.
  for (const size_t offset : {0, 1, 2, 3, 4, 5, 6, 7, 41}) {
    for (int bit = 0; bit < 8; ++bit) {
      RestoreStore();
      std::string bytes = ReadFile(file.path);
      char& byte = bytes[file.blocks.back().offset + offset];
      byte = static_cast<char>(byte ^ (1 << bit));
      WriteFile(file.path, bytes);
      ExpectCompleteOrDataLoss();
    }
  }
}

TEST_F(SstCorruptionTest, ACompactionFailsAndDropsNothing) {
  BuildStore(/*has_range_deletions=*/false);
  for (const CorruptionKind corruption : {CorruptionKind::kBitFlip, CorruptionKind::kReadError}) {
    for (const SstFile& file : sst_files_) {
      SCOPED_TRACE(file.path);
      RestoreStore();
      const std::string original = ReadFile(file.path);
      OpenStore();
      CorruptBlock(file, file.blocks.front(), corruption);
      StartCompaction();
      ASSERT_TRUE(WaitUntil([&] { return !store_->IsWritable(); }));
      EXPECT_EQ(store_->GetHealthStatus().code(), StatusCode::kDataLoss);
      store_.reset();

      disk_.ClearFaults();
      WriteFile(file.path, original);
      OpenStore();
      EXPECT_TRUE(ReadAllRecords() == records_);
    }
  }
}

TEST_F(SstCorruptionTest, AReadErrorInAFilterIsReportedAlthoughGetsSucceed) {
  BuildStore(/*has_range_deletions=*/false);
  const SstFile& file = *std::ranges::find(sst_files_, 1, &SstFile::layer);
  OpenStore();
  CorruptBlock(file, *std::ranges::find(file.blocks, BlockKind::kFilter, &SstBlock::kind),
               CorruptionKind::kReadError);
  EXPECT_EQ(GetRecords(), absl::OkStatus());
  EXPECT_EQ(store_->GetHealthStatus().code(), StatusCode::kDataLoss);
}

TEST_F(SstCorruptionTest, TransientReadErrorIsNotCorruption) {
  BuildStore(/*has_range_deletions=*/false);
  OpenStore();
  disk_.InjectReadFault({.path = sst_files_[1].path, .failure_count = 1});
  EXPECT_EQ(ScanRecords(false), absl::OkStatus());
  EXPECT_EQ(disk_.GetTriggeredFaultCount(), 1);

  disk_.InjectReadFault({.path = sst_files_[1].path, .error = ENOMEM});
  EXPECT_EQ(ScanRecords(false).code(), StatusCode::kInternal);
  EXPECT_EQ(store_->GetHealthStatus(), absl::OkStatus());
}

TEST_F(SstCorruptionTest, AFileThatCannotBeOpenedFailsAScan) {
  BuildStore(/*has_range_deletions=*/false);
  const SstFile& file = sst_files_[1];
  for (const int error : {EMFILE, EIO, 0}) {
    SCOPED_TRACE(testing::Message() << "errno " << error);
    RestoreStore();
    OpenWithFewDescriptors();
    if (error == 0) {
      CorruptBlock(file, file.blocks[file.blocks.size() - 2], CorruptionKind::kBitFlip);
    } else {
      disk_.InjectReadFault({.path = file.path, .error = error, .should_fail_open = true});
    }
    const StatusCode expected = error == EMFILE ? StatusCode::kInternal : StatusCode::kDataLoss;
    EXPECT_EQ(ScanRecords(false).code(), expected);
    EXPECT_EQ(ScanRecords(true).code(), expected);
    EXPECT_EQ(store_->GetHealthStatus().code(), error == EMFILE ? StatusCode::kOk : expected);
  }
}

}  // namespace
}  // namespace gyre::storage
