// Tests of the RocksDB store without disk faults.

#include "tests/unit/storage/support.h"

namespace gyre::storage {
namespace {

KeyValueMap MakeNumberedRecords(uint64_t first_number, uint64_t record_count, uint64_t hlc,
                                size_t value_bytes = 10) {
  std::mt19937_64 random(hlc);
  KeyValueMap records;
  while (record_count-- > 0)
    records[MakeNumberedItemKey(first_number++)] =
        MakeValueRecord(hlc, MakeRandomBytes(random, value_bytes));
  return records;
}

// Exercises the memtable's buckets and prefixes: keys in different buckets, many sort keys in one
// partition, and short keys that differ only in length or lie at bucket boundaries.
std::string MakeRandomKey(std::mt19937_64& random) {
  if (random() % 3 == 0) return MakeNumberedItemKey(random() % 500);
  if (random() % 2 == 0) return MakeItemKey(0, "wide", std::to_string(random() % 500));
  std::string key(1 + random() % 4, '\0');
  for (char& byte : key) byte = "\x00\x3f\x40\xfe"[random() % 4];
  return key;
}

KeyRange MakeRandomKeyRange(std::mt19937_64& random) {
  KeyRange key_range{MakeRandomKey(random), MakeRandomKey(random)};
  if (key_range.begin > key_range.end) std::swap(key_range.begin, key_range.end);
  return key_range;
}

KeyValueMap FilterByKeyRange(const KeyValueMap& model, const KeyRange& key_range) {
  return {model.lower_bound(key_range.begin), model.lower_bound(key_range.end)};
}

using KeyValueList = std::vector<std::pair<std::string, std::string>>;

KeyValueList ScanBackward(Iterator& iterator, const KeyRange& key_range) {
  KeyValueList entries;
  for (iterator.SeekBackward(key_range); iterator.IsValid(); iterator.Next()) {
    entries.emplace_back(iterator.GetKey(), iterator.GetValue());
  }
  return entries;
}

class StoreModelTest : public StoreTest, public testing::WithParamInterface<uint64_t> {};

TEST_P(StoreModelTest, BehavesLikeAnOrderedMap) {
  SCOPED_TRACE("seed " + std::to_string(GetParam()));
  std::mt19937_64 random(GetParam());
  // Odd seeds spread the data over many files. Even ones leave it in the memtable.
  if (GetParam() % 2 == 1) options_.memtable_bytes = 64 << 10;
  OpenStore();
  KeyValueMap model;
  for (uint64_t step = 1; step <= 120; ++step) {
    const KeyValueMap before = model;
    auto earlier_iterator = store_->MakeIterator(ColumnFamily::kRecords, 0);
    WriteBatch batch;
    for (int i = 0; i < 40; ++i) {
      const std::string key = MakeRandomKey(random);
      if (random() % 1500 == 0) {
        const KeyRange key_range = MakeRandomKeyRange(random);
        batch.DeleteRange(ColumnFamily::kRecords, key_range);
        model.erase(model.lower_bound(key_range.begin), model.lower_bound(key_range.end));
      } else if (random() % 4 == 0) {
        batch.Delete(ColumnFamily::kRecords, key);
        model.erase(key);
      } else {
        batch.Put(ColumnFamily::kRecords, key,
                  model[key] = MakeValueRecord(step, MakeRandomBytes(random, 30)));
      }
    }
    ASSERT_TRUE(CommitBatch(std::move(batch)));

    for (int i = 0; i < 20; ++i) {
      const std::string key = MakeRandomKey(random);
      ASSERT_EQ(ReadValue(key), model.contains(key) ? model[key] : "") << "step " << step;
    }
    // Reuses one iterator for several key ranges, in both directions.
    const auto matches_model = [&](std::unique_ptr<Iterator> iterator,
                                   const KeyValueMap& snapshot) {
      for (int scan_index = 0; scan_index < 3; ++scan_index) {
        const KeyRange key_range = MakeRandomKeyRange(random);
        const KeyValueMap expected = FilterByKeyRange(snapshot, key_range);
        const bool is_match = random() % 2 == 0
                                  ? ScanForward(*iterator, key_range) == expected
                                  : ScanBackward(*iterator, key_range) ==
                                        KeyValueList(expected.rbegin(), expected.rend());
        if (!is_match) return false;
      }
      return iterator->GetStatus().ok();
    };
    ASSERT_TRUE(matches_model(std::move(earlier_iterator), before)) << "step " << step;
    ASSERT_TRUE(matches_model(store_->MakeIterator(ColumnFamily::kRecords, 0), model))
        << "step " << step;
    if (step % 50 == 0) OpenStore();
  }
  EXPECT_TRUE(ReadAllRecords() == FilterByKeyRange(model, MakeTokenKeyRange(0, 1)));
}

INSTANTIATE_TEST_SUITE_P(Seeds, StoreModelTest, testing::Range<uint64_t>(0, 4));

TEST_F(StoreTest, ConcurrentReadersSeeBatchesAtomicallyAndInOrder) {
  options_.memtable_bytes = 256 << 10;
  OpenStore();
  // Half of the keys share a bucket, so that readers contend with the writer.
  const auto make_records = [](uint64_t hlc) {
    KeyValueMap records;
    for (int i = 0; i < 50; ++i) {
      records[MakeNumberedItemKey(i)] = records[MakeItemKey(0, "wide", std::to_string(i))] =
          MakeValueRecord(hlc, "value");
    }
    return records;
  };
  ASSERT_TRUE(PutRecords(make_records(1)));
  std::atomic<uint64_t> acknowledged = 1;
  std::atomic<int> scan_count = 0;
  const auto run_reader = [&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++scan_count) {
      const uint64_t hlc_min = acknowledged;
      const uint64_t read_hlc =
          DecodeTrustedRecord(ReadValue(MakeItemKey(0, "wide", "7"))).timestamp.hlc;
      EXPECT_GE(read_hlc, hlc_min);
      KeyValueMap scanned = ReadAllRecords();
      const uint64_t scanned_hlc =
          DecodeTrustedRecord(scanned[MakeNumberedItemKey(0)]).timestamp.hlc;
      EXPECT_GE(scanned_hlc, read_hlc);
      EXPECT_TRUE(scanned == make_records(scanned_hlc));
    }
  };
  const std::jthread readers[] = {std::jthread(run_reader), std::jthread(run_reader)};
  for (; acknowledged < 200 || scan_count < 200; ++acknowledged) {
    ASSERT_TRUE(PutRecords(make_records(acknowledged + 1)));
  }
}

TEST_F(StoreTest, IsolatesColumnFamiliesAndPersistsClock) {
  OpenStore();
  WriteBatch batch;
  batch.Put(ColumnFamily::kPromises, "key", "promise");
  batch.Put(ColumnFamily::kMeta, "key", "meta");
  batch.AdvanceClock(70);
  ASSERT_TRUE(CommitBatch(std::move(batch)));
  ASSERT_TRUE(PutRecords(MakeNumberedRecords(0, 1, 60)));
  OpenStore();
  EXPECT_EQ(store_->GetClock(), 70);
  EXPECT_EQ(ReadValue("key"), "");
  EXPECT_EQ(ReadValue("key", ColumnFamily::kPromises), "promise");
  EXPECT_EQ(ReadValue("key", ColumnFamily::kMeta), "meta");
}

TEST_F(StoreTest, BatchesCommitInSubmissionOrder) {
  OpenStore();
  std::vector<WriteBatch> batches(300);
  std::atomic<size_t> committed_count = 0;
  for (size_t i = 0; i < batches.size(); ++i) {
    batches[i].Put(ColumnFamily::kMeta, "last", std::to_string(i));
    store_->CommitBatch(batches[i], [&, i] { EXPECT_EQ(committed_count++, i); });
  }
  EXPECT_TRUE(WaitUntil([&] { return committed_count == batches.size(); }));
  EXPECT_EQ(ReadValue("last", ColumnFamily::kMeta), "299");
  store_.reset();
}

TEST_F(StoreTest, IteratorForRecentRecordsSkipsOldFiles) {
  OpenStore();
  ASSERT_TRUE(PutRecords(MakeNumberedRecords(0, 100, 10)));
  OpenStore();
  KeyValueMap recent = MakeNumberedRecords(100, 5, 20);
  ASSERT_TRUE(PutRecords(recent));
  OpenStore();
  const KeyValueMap in_memory = MakeNumberedRecords(200, 5, 30);
  ASSERT_TRUE(PutRecords(in_memory));
  recent.insert(in_memory.begin(), in_memory.end());

  EXPECT_EQ(ReadAllRecords(9).size(), 110);
  EXPECT_TRUE(ReadAllRecords(10) == recent);
  EXPECT_TRUE(ReadAllRecords(20) == in_memory);
}

TEST_F(StoreTest, IdleFlushCreatesSkippableFile) {
  options_.memtable_bytes = 4 << 20;
  options_.idle_flush_delay = 1ms;
  OpenStore();
  ASSERT_TRUE(PutRecords(MakeNumberedRecords(0, 500, 10, 1000)));
  EXPECT_TRUE(WaitUntil([&] { return ReadAllRecords(10).empty(); }));
  EXPECT_EQ(ReadAllRecords().size(), 500);
}

TEST_F(StoreTest, SkippingFilesNeverResurrectsDeletedRecord) {
  OpenStore();
  ASSERT_TRUE(PutRecords(MakeNumberedRecords(0, 2, 20)));
  OpenStore();
  WriteBatch batch;
  batch.Delete(ColumnFamily::kRecords, MakeNumberedItemKey(0));
  ASSERT_TRUE(CommitBatch(std::move(batch)));
  OpenStore();
  EXPECT_THAT(ReadAllRecords(10), testing::ElementsAre(testing::Key(MakeNumberedItemKey(1))));
}

TEST_F(StoreTest, CompactionFreesTheGarbageThatIsEstimated) {
  OpenStore();
  ASSERT_TRUE(PutRecords(MakeNumberedRecords(0, 2000, 1, 1000)));
  OpenStore();
  const auto get_sst_bytes = [&] {
    uintmax_t total_bytes = 0;
    for (const fs::path& file : ListFiles(".sst")) {
      std::error_code error;
      if (const uintmax_t size = fs::file_size(file, error); !error) total_bytes += size;
    }
    return total_bytes;
  };
  ASSERT_GT(get_sst_bytes(), 2'000'000);
  WriteBatch batch;
  batch.DeleteRange(ColumnFamily::kRecords, MakeTokenKeyRange(0, 2));
  ASSERT_TRUE(CommitBatch(std::move(batch)));
  const KeyRange all_keys = MakeTokenKeyRange(0, 1);
  EXPECT_NEAR(store_->EstimateStoredBytes(all_keys), 2'090'000, 50'000);
  store_->RequestCompaction(all_keys, 1'000'000);
  EXPECT_TRUE(WaitUntil([&] { return !store_->HasPendingCompaction(); }));
  EXPECT_NEAR(store_->EstimateStoredBytes(all_keys), 1'045'000, 100'000);
  EXPECT_TRUE(WaitUntil([&] { return get_sst_bytes() < 1'200'000; }));
}

TEST_F(StoreTest, IteratorCountsTheDeletedEntriesThatItSkips) {
  OpenStore();
  const KeyValueMap records = MakeNumberedRecords(0, 300, 1, 10);
  ASSERT_TRUE(PutRecords(records));
  WriteBatch batch;
  for (const auto& [key, record] : records) batch.Delete(ColumnFamily::kRecords, key);
  ASSERT_TRUE(CommitBatch(std::move(batch)));
  const auto iterator = store_->MakeIterator(ColumnFamily::kRecords, 0);
  iterator->Seek(MakeTokenKeyRange(0, 1));
  EXPECT_EQ(iterator->GetSkippedCount(), 300);
  iterator->SeekBackward(MakeTokenKeyRange(0, 1));
  EXPECT_EQ(iterator->GetSkippedCount(), 300);
}

class IngestTest : public StoreTest {
 protected:
  void SetUp() override { OpenStore(); }

  std::unique_ptr<FileWriter> WriteRecordsToFile(const KeyValueMap& records) {
    auto file = store_->MakeFileWriter();
    for (const auto& [key, record] : records) EXPECT_TRUE(file->AddRecord(key, record).ok());
    return file;
  }
};

TEST_F(IngestTest, FileReplacesNewerRecordsAndStoresMaxTimestamp) {
  ASSERT_TRUE(PutRecords(MakeNumberedRecords(0, 10, 20)));
  const KeyValueMap ingested = MakeNumberedRecords(0, 50, 10);
  ASSERT_EQ(WriteRecordsToFile(ingested)->IngestFile(), absl::OkStatus());
  EXPECT_TRUE(ReadAllRecords() == ingested);
  EXPECT_TRUE(fs::is_empty(options_.path / "scratch"));
  OpenStore();
  EXPECT_TRUE(ReadAllRecords(9) == ingested);
  EXPECT_TRUE(ReadAllRecords(20).empty());
}

TEST_F(IngestTest, CorruptFileIsRejectedAndStoreStaysHealthy) {
  // Larger than the writer's buffer, so that the first blocks are already in the scratch file.
  const auto file = WriteRecordsToFile(MakeNumberedRecords(0, 300, 10, 10'000));
  const fs::path scratch_file = *fs::directory_iterator(options_.path / "scratch");
  FlipByte(scratch_file, 100);
  EXPECT_EQ(file->IngestFile().code(), absl::StatusCode::kDataLoss);
  EXPECT_TRUE(ReadAllRecords().empty());
  EXPECT_EQ(store_->GetHealthStatus(), absl::OkStatus());
  EXPECT_TRUE(PutRecords(MakeNumberedRecords(0, 1, 20)));
}

TEST_F(IngestTest, UningestedFileIsDeleted) {
  WriteRecordsToFile(MakeNumberedRecords(0, 100, 10, 100));
  EXPECT_TRUE(ReadAllRecords().empty());
  EXPECT_TRUE(std::filesystem::is_empty(options_.path / "scratch"));

  // A node that stops during a transfer closes its store before it destroys the file writer.
  const auto unfinished = WriteRecordsToFile(MakeNumberedRecords(0, 100, 10, 100));
  OpenStore();
  EXPECT_TRUE(ReadAllRecords().empty());
}

}  // namespace
}  // namespace gyre::storage
