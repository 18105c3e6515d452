// SalvageRocksStore, against a model of the versions that each layer of the store holds.

#include <cerrno>
#include <set>

#include "storage/lost_key_ranges.h"
#include "storage/rocksdb/recovery/rocks_salvage.h"
#include "tests/unit/storage/rocksdb/layered_store.h"

namespace gyre::storage {
namespace {

using absl::StatusCode;

class SalvageTest : public LayeredStoreTest {
 protected:
  void SetUp() override { BuildStore(/*has_range_deletions=*/true); }

  LostKeyRanges ReadLostKeyRanges() {
    return DecodeLostKeyRanges(ReadValue(kLostKeyRangesKey, ColumnFamily::kMeta)).value();
  }

  // Salvages and opens the store, and verifies it against the model. Returns the lost key ranges.
  std::vector<KeyRange> SalvageAndVerify(const std::set<int>& corrupt_layers) {
    EXPECT_EQ(SalvageRocksStore(options_), absl::OkStatus());
    OpenStore();
    EXPECT_EQ(store_->GetClock(), clock_);
    EXPECT_GE(store_->GetDurableSequence(), sequence_);
    const LostKeyRanges lost = ReadLostKeyRanges();
    EXPECT_FALSE(lost.has_lost_metadata);
    KeyValueMap actual;
    for (const auto& [key, versions] : versions_) {
      // In a lost key range, an older version may appear only if the newer ones were in corrupt
      // files.
      const bool is_lost = lost.items.Overlaps({key, key + '\0'});
      std::set<std::string> allowed;
      auto version = versions.rbegin();
      for (; is_lost && version != versions.rend() && corrupt_layers.contains(version->layer);
           ++version) {
        allowed.insert(version->record);
      }
      allowed.insert(version == versions.rend() ? "" : version->record);
      const std::string record = ReadValue(key);
      EXPECT_TRUE(allowed.contains(record))
          << "key " << ExtractPartitionKey(key) << ", is_lost=" << is_lost;
      if (!record.empty()) actual[key] = record;
    }
    EXPECT_TRUE(ReadAllRecords() == actual);
    for (const uint64_t hlc : {5, 25, 35}) {
      KeyValueMap recent = actual;
      std::erase_if(recent, [&](const auto& entry) {
        return DecodeTrustedRecord(entry.second).timestamp.hlc <= hlc;
      });
      EXPECT_TRUE(std::ranges::includes(ReadAllRecords(hlc), recent)) << "newer than " << hlc;
    }
    EXPECT_EQ(store_->GetHealthStatus(), absl::OkStatus());
    return lost.items.GetKeyRanges();
  }

  // The number of records that `layer` wrote in `key_range`.
  int CountRecords(int layer, const KeyRange& key_range) const {
    return std::ranges::count_if(versions_, [&](const auto& entry) {
      return key_range.Contains(entry.first) &&
             std::ranges::any_of(entry.second, [&](const KeyVersion& version) {
               return version.layer == layer && !version.record.empty();
             });
    });
  }

  void CheckEachBlock(const SstFile& file, CorruptionKind corruption) {
    constexpr int kRecordsPerBlockMax = 5;
    for (const SstBlock& block : file.blocks) {
      SCOPED_TRACE(testing::Message() << file.path << " at " << block.offset);
      RestoreStore();
      CorruptBlock(file, block, corruption);
      const std::vector<KeyRange> key_ranges = SalvageAndVerify({file.layer});
      EXPECT_TRUE(WaitUntil([&] { return !fs::exists(file.path); }));
      ASSERT_EQ(key_ranges.size(), block.kind == BlockKind::kFilter ? 0 : 1);
      if (key_ranges.empty()) continue;
      EXPECT_TRUE(key_ranges[0].Intersect(file.key_range) == key_ranges[0]);
      if (block.kind == BlockKind::kData) {
        EXPECT_LE(CountRecords(file.layer, key_ranges[0]), kRecordsPerBlockMax);
      }
    }
  }

  // The second file of `layer`, or its only one.
  const SstFile& FindFile(int layer) const {
    return *(std::ranges::find(sst_files_, layer, &SstFile::layer) + (layer < 2 ? 1 : 0));
  }

  // Deletes one file, and corrupts a block in each of two others.
  void CorruptThreeFiles() {
    fs::remove(FindFile(1).path);
    CorruptBlock(FindFile(0), FindFile(0).blocks[1], CorruptionKind::kBitFlip);
    CorruptBlock(FindFile(2), FindFile(2).blocks[0], CorruptionKind::kBitFlip);
  }
};

class SalvageLayerTest : public SalvageTest, public testing::WithParamInterface<int> {};

TEST_P(SalvageLayerTest, RemovesABitFlipInAnyBlock) {
  CheckEachBlock(FindFile(GetParam()), CorruptionKind::kBitFlip);
}

TEST_P(SalvageLayerTest, RemovesAReadErrorInAnyBlock) {
  CheckEachBlock(FindFile(GetParam()), CorruptionKind::kReadError);
}

TEST_P(SalvageLayerTest, LosesTheKeyRangeOfAnUnreadableFile) {
  const SstFile& file = FindFile(GetParam());
  const std::function<void()> faults[] = {
      [&] { fs::remove(file.path); }, [&] { fs::resize_file(file.path, 100); },
      [&] { WriteFile(file.path, ReadFile(sst_files_.front().path)); },
      [&] { disk_.InjectReadFault({.path = file.path}); },
      [&] { disk_.InjectReadFault({.path = file.path, .should_fail_open = true}); }};
  for (const auto& inject_fault : faults) {
    SCOPED_TRACE(testing::Message() << "fault " << &inject_fault - faults);
    RestoreStore();
    inject_fault();
    EXPECT_TRUE(SalvageAndVerify({file.layer}) ==
                std::vector{file.key_range.Intersect(MakeTokenKeyRange(0, 1))});
  }
}

INSTANTIATE_TEST_SUITE_P(Layers, SalvageLayerTest, testing::Range(0, 4));

TEST_F(SalvageTest, LosesNothingOfHealthyStoreOrExtendedFile) {
  EXPECT_TRUE(SalvageAndVerify({}).empty());
  RestoreStore();
  WriteFile(FindFile(0).path, ReadFile(FindFile(0).path) + "extra bytes");
  EXPECT_TRUE(SalvageAndVerify({}).empty());
}

TEST_F(SalvageTest, IsIdempotentAndTheStoreCompactsAgain) {
  CorruptThreeFiles();
  const std::vector<KeyRange> key_ranges = SalvageAndVerify({0, 1, 2});
  const KeyValueMap records = ReadAllRecords();
  store_.reset();
  EXPECT_TRUE(SalvageAndVerify({0, 1, 2}) == key_ranges);

  WriteBatch batch;
  batch.DeleteRange(ColumnFamily::kRecords, MakeTokenKeyRange(0, 1));
  for (const auto& [key, record] : records) batch.Put(ColumnFamily::kRecords, key, record);
  ASSERT_TRUE(CommitBatch(std::move(batch)));
  store_->RequestCompaction(MakeTokenKeyRange(0, 1), 0);
  EXPECT_TRUE(WaitUntil([&] {
    return std::ranges::none_of(sst_files_,
                                [](const SstFile& file) { return fs::exists(file.path); });
  }));
  EXPECT_TRUE(ReadAllRecords() == records);
  EXPECT_EQ(store_->GetHealthStatus(), absl::OkStatus());
}

class SalvageCrashTest : public SalvageTest, public testing::WithParamInterface<int> {};
constexpr int kCrashTestCount = 4;

TEST_P(SalvageCrashTest, APowerFailureAtAnyStepLosesNothingMore) {
  const auto corrupt_store = [&] {
    RestoreStore();
    fs::remove(FindFile(1).path);
    FlipByte(FindFile(0).path, FindFile(0).blocks[1].offset);
    FlipByte(FindFile(2).path, 0);
    disk_.MarkFilesSynced();
  };
  corrupt_store();
  const std::vector<KeyRange> expected = SalvageAndVerify({0, 1, 2});
  std::mt19937_64 random(GetParam());
  int step = GetParam();
  for (bool has_completed = false; !has_completed && !HasFailure(); step += kCrashTestCount) {
    SCOPED_TRACE(testing::Message() << "step " << step);
    corrupt_store();
    disk_.CutPowerAfter(step);
    const absl::Status status = SalvageRocksStore(options_);
    EXPECT_NE(status.code(), StatusCode::kDataLoss) << status;
    has_completed = status.ok();
    disk_.RestorePower(random);
    EXPECT_TRUE(SalvageAndVerify({0, 1, 2}) == expected);
  }
  EXPECT_GT(step, 50);
}

INSTANTIATE_TEST_SUITE_P(FirstSteps, SalvageCrashTest, testing::Range(0, kCrashTestCount));

TEST_F(SalvageTest, AFullDiskIsResourceExhaustedAndCanBeRetried) {
  using WriteSource = FaultyDisk::WriteSource;
  for (const WriteSource source :
       {WriteSource::kLog, WriteSource::kFlush, WriteSource::kCompaction, WriteSource::kManifest}) {
    SCOPED_TRACE(testing::Message() << "writer " << static_cast<int>(source));
    RestoreStore();
    CorruptThreeFiles();
    disk_.InjectWriteFault(source, FaultyDisk::WriteFault::kNoSpace);
    EXPECT_EQ(SalvageRocksStore(options_).code(), StatusCode::kResourceExhausted);
    disk_.ClearFaults();
    EXPECT_FALSE(SalvageAndVerify({0, 1, 2}).empty());
  }
}

TEST_F(SalvageTest, DescriptorExhaustionIsNotCorruption) {
  disk_.InjectReadFault({.path = FindFile(0).path, .error = EMFILE, .should_fail_open = true});
  EXPECT_EQ(SalvageRocksStore(options_).code(), StatusCode::kInternal);
  disk_.ClearFaults();
  EXPECT_TRUE(SalvageAndVerify({}).empty());
}

// Each column family has one SST file for each call of WriteSstFile.
class SalvageColumnFamilyTest : public StoreTest {
 protected:
  // Returns the path of the new file of `column_family`, and leaves the store closed.
  fs::path WriteSstFile(ColumnFamily column_family, const KeyValueMap& entries,
                        uint64_t clock = 0) {
    OpenStore();
    WriteBatch batch;
    for (const auto& [key, value] : entries) batch.Put(column_family, key, value);
    batch.AdvanceClock(clock);
    EXPECT_TRUE(CommitBatch(std::move(batch)));
    OpenStore();
    store_.reset();
    return ListFiles(".sst").back();
  }

  LostKeyRanges SalvageAndOpen() {
    EXPECT_EQ(SalvageRocksStore(options_), absl::OkStatus());
    OpenStore();
    return DecodeLostKeyRanges(ReadValue(kLostKeyRangesKey, ColumnFamily::kMeta)).value();
  }
};

TEST_F(SalvageColumnFamilyTest, AddsLostPromisesToRecordedKeyRangesAndClampsThem) {
  LostKeyRanges recorded{.has_lost_metadata = true};
  recorded.items.Add({"aa", "bb"});
  WriteSstFile(ColumnFamily::kMeta, {{kLostKeyRangesKey, EncodeLostKeyRanges(recorded)}});
  FlipByte(WriteSstFile(ColumnFamily::kPromises,
                        {{"x", "promise"}, {std::string(9, '\xff'), "promise"}}),
           0);
  const LostKeyRanges lost = SalvageAndOpen();
  const std::vector<KeyRange> expected = {{"aa", "bb"}, {{'x', '\0'}, MakeTokenKeyRange(0, 1).end}};
  EXPECT_TRUE(lost.items.GetKeyRanges() == expected);
  EXPECT_TRUE(lost.has_lost_metadata);
}

TEST_F(SalvageColumnFamilyTest, RewritesOnlyTheCorruptFile) {
  const fs::path older =
      WriteSstFile(ColumnFamily::kRecords, {{MakeNumberedItemKey(1), MakeValueRecord(1, "older")}});
  const fs::path corrupt_path =
      WriteSstFile(ColumnFamily::kRecords, {{MakeNumberedItemKey(1), MakeValueRecord(2, "newer")}});
  FlipByte(corrupt_path, 0);
  EXPECT_TRUE(SalvageAndOpen().items.GetKeyRanges() ==
              (std::vector<KeyRange>{{MakeNumberedItemKey(1), MakeNumberedItemKey(1) + '\0'}}));
  EXPECT_EQ(ReadValue(MakeNumberedItemKey(1)), MakeValueRecord(1, "older"));
  EXPECT_TRUE(fs::exists(older));
}

TEST_F(SalvageColumnFamilyTest, RepairsAnIngestedFile) {
  std::mt19937_64 random(1);
  KeyValueMap older;
  KeyValueMap ingested;
  for (int i = 0; i < 10; ++i) {
    older[MakeNumberedItemKey(i)] = MakeValueRecord(2, "older");
    ingested[MakeNumberedItemKey(i)] =
        MakeValueRecord(1, MakeRandomBytes(random, 5000));  // One in each block.
  }
  WriteSstFile(ColumnFamily::kRecords, older);
  OpenStore();
  const auto file = store_->MakeFileWriter();
  for (const auto& [key, record] : ingested)
    ASSERT_EQ(file->AddRecord(key, record), absl::OkStatus());
  ASSERT_EQ(file->IngestFile(), absl::OkStatus());
  store_.reset();
  FlipByte(ListFiles(".sst").back(), 100);
  const auto first = ingested.begin();
  EXPECT_TRUE(SalvageAndOpen().items.GetKeyRanges() ==
              (std::vector<KeyRange>{{first->first, std::next(first)->first}}));
  first->second = older.begin()->second;
  EXPECT_TRUE(ReadAllRecords() == ingested);
}

TEST_F(SalvageColumnFamilyTest, KeepsTheClockIfOtherMetadataIsLost) {
  const fs::path older = WriteSstFile(ColumnFamily::kMeta, {{"marks/1", "lost"}}, 10);
  WriteSstFile(ColumnFamily::kMeta, {{"marks/2", "kept"}}, 20);
  FlipByte(older, 0);
  const LostKeyRanges lost = SalvageAndOpen();
  EXPECT_TRUE(lost.has_lost_metadata);
  EXPECT_TRUE(lost.items.GetKeyRanges().empty());
  EXPECT_EQ(store_->GetClock(), 20);
  EXPECT_EQ(ReadValue("marks/1", ColumnFamily::kMeta), "");
  EXPECT_EQ(ReadValue("marks/2", ColumnFamily::kMeta), "kept");
}

TEST_F(SalvageColumnFamilyTest, RequiresOneCopyOfClockAndLostKeyRanges) {
  LostKeyRanges recorded;
  recorded.items.Add({"aa", "bb"});
  WriteSstFile(ColumnFamily::kMeta, {{kLostKeyRangesKey, EncodeLostKeyRanges(recorded)}}, 10);
  const std::vector<fs::path> files = ListFiles(".sst");
  ASSERT_EQ(files.size(), 2);
  const KeyValueMap original_files = ReadFiles(options_.path);
  for (const fs::path& file : files) {
    FlipByte(file, 0);
    EXPECT_TRUE(SalvageAndOpen().items.GetKeyRanges() == recorded.items.GetKeyRanges());
    EXPECT_EQ(store_->GetClock(), 10);
    store_.reset();
    RestoreFiles(options_.path, original_files);
  }
  for (const fs::path& file : files) FlipByte(file, 0);
  const KeyValueMap corrupt_files = ReadFiles(options_.path);
  EXPECT_EQ(SalvageRocksStore(options_).code(), StatusCode::kDataLoss);
  EXPECT_TRUE(ReadFiles(options_.path) == corrupt_files);
}

}  // namespace
}  // namespace gyre::storage
