#include "src/replication/maintenance/result_row_collector.h"

#include <algorithm>
#include <utility>

#include "runtime/blocking.h"
#include "src/replication/replica/duty_cycle_limiter.h"
#include "src/replication/replica/range_iterator.h"

namespace gyre::replication {
namespace {

using storage::kResultKeyspace;

constexpr int kPassesPerRetention = 10;
constexpr size_t kStepsPerChunkMax = 8192;
// Low, because the collection must keep up with the requests.
constexpr int kIdleToWorkRatio = 2;

// Finds the expired rows of some ranges, one chunk at a time. Blocks on disk I/O.
class ExpiredRowFinder {
 public:
  ExpiredRowFinder(LocalStore& store, std::vector<RangeId> ranges)
      : store_(store), ranges_(std::move(ranges)) {}

  bool IsDone() const { return index_ == ranges_.size(); }

  // Returns their deletions. A range that keeps a row, or fails to be read, is marked again.
  storage::WriteBatch FindNextChunk() {
    storage::WriteBatch batch;
    const uint64_t floor_micros = store_.GetRetentionFloor().GetSavedMicros();
    const auto iterator = store_.GetReader().MakeIterator(storage::ColumnFamily::kRecords, 0);
    for (size_t step_count = 0; !IsDone() && step_count < kStepsPerChunkMax; ++step_count) {
      std::atomic<bool>& may_have_rows =
          store_.GetWatermarks()[ranges_[index_]].may_have_result_rows;
      storage::KeyRange remaining =
          storage::MakeTokenKeyRange(ranges_[index_], store_.GetRangeCount());
      remaining.begin = std::max(remaining.begin, resume_key_);
      if (!remaining.IsEmpty()) iterator->Seek(remaining);
      if (remaining.IsEmpty() || !SkipToKeyspace(*iterator, kResultKeyspace, remaining.end)) {
        if (!iterator->GetStatus().ok()) may_have_rows = true;
        ++index_;
        continue;
      }
      // The rows of one token prefix are in the order of their issue times.
      const uint32_t prefix = storage::GetRangeId(iterator->GetKey(), storage::kTokenPrefixCount);
      resume_key_ = storage::MakeKeyspaceKeyRange(prefix, kResultKeyspace).end;
      for (; iterator->IsValid() && iterator->GetKey() < resume_key_; iterator->Next()) {
        if (storage::ExtractResultIssueMicros(iterator->GetKey()) >= floor_micros) {
          may_have_rows = true;
          break;
        }
        if (++step_count > kStepsPerChunkMax) {
          resume_key_ = iterator->GetKey();
          break;
        }
        batch.Delete(storage::ColumnFamily::kRecords, iterator->GetKey());
      }
    }
    return batch;
  }

 private:
  LocalStore& store_;
  const std::vector<RangeId> ranges_;
  size_t index_ = 0;
  std::string resume_key_;
};

}  // namespace

ResultRowCollector::ResultRowCollector(RingView& view, LocalStore& store,
                                       const ReplicationOptions& options)
    : view_(view), store_(store), options_(options) {
  tasks_.Spawn(RunCollectionLoop());
}

Task<> ResultRowCollector::RunCollectionLoop() {
  while (true) {
    co_await Sleep(view_.GetLoop(), options_.request_retention / kPassesPerRetention);
    if (store_.GetRetentionFloor().GetMicros() == 0) continue;
    std::vector<RangeId> ranges;
    for (RangeId range = 0; range < store_.GetRangeCount(); ++range) {
      if (store_.GetWatermarks()[range].may_have_result_rows.exchange(false))
        ranges.push_back(range);
    }
    if (ranges.empty()) continue;
    // After a failure, the rows below the previous floor are still deleted.
    (co_await view_.SaveRetentionFloor()).IgnoreError();
    co_await DeleteExpiredRows(std::move(ranges));
  }
}

Task<> ResultRowCollector::DeleteExpiredRows(std::vector<RangeId> ranges) {
  Loop& loop = view_.GetLoop();
  for (ExpiredRowFinder finder(store_, std::move(ranges)); !finder.IsDone();) {
    DutyCycleLimiter limiter(loop, store_);
    storage::WriteBatch batch = co_await RunBlocking(loop, WorkClass::kBackgroundIo,
                                                     [&] { return finder.FindNextChunk(); });
    // A store that has failed is reopened, which marks every range again.
    if (!batch.IsEmpty()) (co_await store_.CommitBatch(loop, std::move(batch))).IgnoreError();
    co_await limiter.WaitForIdleInterval(kIdleToWorkRatio);
  }
}

}  // namespace gyre::replication
