#include <gmock/gmock.h>
#include <deque>

#include "runtime/log.h"
#include "src/replication/replica/local_scan.h"
#include "src/replication/wire.h"
#include "tests/simulation/cluster.h"
#include "tests/simulation/disk.h"

namespace gyre::replication {
namespace {

using storage::ColumnFamily;

// Compares scans that use the cache of tombstone runs with the contents of the disk.
class LocalScanTest : public testing::TestWithParam<uint64_t> {
 protected:
  std::string DrawKey() {
    return storage::MakeItemKey(0, "queue", std::to_string(100 + scheduler_.DrawBelow(60)));
  }

  void SubmitRandomWrite() {
    storage::WriteBatch& batch = batches_.emplace_back();
    const storage::Timestamp timestamp{batches_.size()};
    const uint64_t choice = scheduler_.DrawBelow(10);
    if (choice < 3) {
      batch.Delete(ColumnFamily::kRecords, DrawKey());
    } else {
      batch.Put(
          ColumnFamily::kRecords, DrawKey(),
          storage::EncodeRecord({timestamp, timestamp, timestamp, /*has_value=*/choice == 3}));
    }
    store_.SubmitBatch(loop_, batch, [] {});
  }

  void CheckRandomScan() {
    const storage::KeyRange all_keys =
        storage::MakePrefixRange(storage::MakeItemKey(0, "queue", ""));
    const storage::KeyRange key_range =
        scheduler_.DrawBernoulli(0.7) ? all_keys : storage::KeyRange{DrawKey(), DrawKey()};
    const storage::KeyRange digest_range =
        scheduler_.DrawBernoulli(0.7) ? key_range : key_range.Intersect({DrawKey(), DrawKey()});
    pb::ReplicaScanRequest request;
    request.set_begin(key_range.begin);
    request.set_end(key_range.end);
    request.set_digest_begin(digest_range.begin);
    request.set_digest_end(digest_range.end);
    request.set_reverse(scheduler_.DrawBernoulli(0.5));
    request.set_items_max(1 + scheduler_.DrawBelow(10));
    request.set_bytes_max(1 << 20);
    const std::string encoded =
        ExecuteLocalScans(store_, *ring_source_.GetLatestRing(), 1 + GetParam() % 3,
                          {{0, request.SerializeAsString()}});
    std::string_view replies = encoded;
    ReplicaReply reply;
    pb::ReplicaScanResponse response;
    ASSERT_TRUE(DecodeBatchEntry(replies, reply) &&
                response.ParseFromArray(reply.page.data(), reply.page.size()));

    std::vector<std::string> expected_keys;
    uint64_t expected_digest = 0;
    for (const auto& [key, record] : disk_.GetRows(ColumnFamily::kRecords)) {
      const bool is_unread =
          response.has_resume_key() &&
          (request.reverse() ? key <= response.resume_key() : key >= response.resume_key());
      if (!key_range.Contains(key) || is_unread) continue;
      if (!storage::DecodeTrustedRecord(record).has_value && digest_range.Contains(key)) {
        expected_digest += storage::ComputeHash(key, storage::ComputeHash(record));
      } else {
        expected_keys.push_back(key);
      }
    }
    if (request.reverse()) std::ranges::reverse(expected_keys);
    ASSERT_THAT(response.keys(), testing::ElementsAreArray(expected_keys));
    ASSERT_EQ(response.tombstone_digest(), expected_digest);
    ASSERT_TRUE(!response.has_resume_key() || expected_keys.size() == request.items_max());
  }

  sim::Scheduler scheduler_{GetParam()};
  sim::SimLoop loop_{scheduler_};
  sim::Disk disk_;
  std::deque<storage::WriteBatch> batches_;
  sim::SimStore sim_store_{scheduler_, disk_};
  LocalStore store_{sim_store_};
  sim::SimCluster ring_source_{{.seed = 0, .node_count = 1, .replica_count = 1}};
};
INSTANTIATE_TEST_SUITE_P(Seed, LocalScanTest, testing::Range<uint64_t>(0, 6));

TEST_P(LocalScanTest, CachedRunsNeverContradictTheDisk) {
  DisableLogging();
  ASSERT_TRUE(ring_source_.BootstrapCluster());
  store_.InitializeRanges(16);
  for (int i = 0; i < 3000; ++i) {
    if (scheduler_.DrawBernoulli(0.3)) SubmitRandomWrite();
    // The loop learns of a commit later than a scan can see it.
    if (scheduler_.DrawBernoulli(0.05)) loop_.PauseCallbacks(2ms);
    scheduler_.RunFor(scheduler_.DrawDuration(0us, 1ms));
    ASSERT_NO_FATAL_FAILURE(CheckRandomScan()) << i;
  }
}

TEST(TombstoneRunCacheTest, RunOmitsWhatWasWrittenAfterItsSnapshot) {
  TombstoneRunCache cache;
  const TombstoneRunCache::Reader reader(cache, {"a", "z"}, 1000);
  storage::WriteBatch batch;
  batch.Put(ColumnFamily::kRecords, "m", "record");
  cache.EndWrite(cache.BeginWrite(batch), batch);
  reader.AddRun({.key_range = {"a", "z"}, .skipped_count = 1000});
  EXPECT_EQ(reader.FindRun({"a", "z"}, /*reverse=*/false)->key_range.end, "m");
  EXPECT_GT(reader.FindRun({"a", "z"}, /*reverse=*/true)->key_range.begin, "m");
  cache.ClearRuns();
  reader.AddRun({.key_range = {"a", "b"}, .skipped_count = 1000});
  EXPECT_FALSE(reader.FindRun({"a", "z"}, /*reverse=*/false));
}

}  // namespace

}  // namespace gyre::replication
