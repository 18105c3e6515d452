#include "src/replication/replica/local_store.h"

#include <map>
#include <ranges>

#include "runtime/blocking.h"
#include "src/replication/replica/range_iterator.h"

namespace gyre::replication {
namespace {

using storage::ColumnFamily;

constexpr Duration kFailurePollInterval = 100ms;

// Skips empty key ranges, since each range deletion slows down reads. Blocks on disk I/O.
absl::Status AddRangeDeletions(storage::StoreReader& store,
                               const std::vector<storage::KeyRange>& key_ranges,
                               storage::WriteBatch& batch) {
  for (const ColumnFamily column_family : {ColumnFamily::kRecords, ColumnFamily::kPromises}) {
    const auto iterator = store.MakeIterator(column_family, 0);
    for (const storage::KeyRange& key_range : key_ranges) {
      iterator->Seek(key_range);
      if (!iterator->GetStatus().ok()) return iterator->GetStatus();
      if (iterator->IsValid()) batch.DeleteRange(column_family, key_range);
    }
  }
  return absl::OkStatus();
}

// Returns the non-empty key ranges of `keyspace`, which has one per token prefix. Blocks on disk
// I/O.
std::vector<storage::KeyRange> FindKeyspaceKeyRanges(storage::StoreReader& store,
                                                     uint32_t keyspace) {
  std::map<uint32_t, storage::KeyRange> key_ranges;
  for (const ColumnFamily column_family : {ColumnFamily::kRecords, ColumnFamily::kPromises}) {
    const auto iterator = store.MakeIterator(column_family, 0);
    storage::KeyRange remaining = storage::MakeTokenKeyRange(0, 1);
    for (iterator->Seek(remaining); SkipToKeyspace(*iterator, keyspace, remaining.end);
         iterator->Seek(remaining)) {
      const uint32_t prefix = storage::GetRangeId(iterator->GetKey(), storage::kTokenPrefixCount);
      remaining.begin = (key_ranges[prefix] = storage::MakeKeyspaceKeyRange(prefix, keyspace)).end;
    }
  }
  const auto values = std::views::values(key_ranges);
  return {values.begin(), values.end()};
}

}  // namespace

absl::Status LocalStore::LoadRanges(uint32_t range_count) {
  InitializeRanges(range_count);
  const absl::Status status = LoadWatermarks(store_, watermarks_);
  return status.ok() ? lost_keys_.LoadFromStore(store_, watermarks_) : status;
}

void LocalStore::SubmitBatch(Loop& loop, const storage::WriteBatch& batch, Callback on_durable) {
  const uint64_t write_id = tombstone_runs_.BeginWrite(batch);
  Callback on_committed = [this, &loop, &batch, write_id,
                           on_durable = std::move(on_durable)]() mutable {
    tombstone_runs_.EndWrite(write_id, batch);
    PublishBatch(loop, batch);
    on_durable();
  };
  store_.CommitBatch(batch, [&loop, on_committed = std::move(on_committed)]() mutable {
    loop.Post(std::move(on_committed));
  });
}

Task<absl::Status> LocalStore::CommitBatch(Loop& loop, storage::WriteBatch batch) {
  // Shared with the callback, because a failed store may keep referring to the batch.
  struct PendingCommit {
    storage::WriteBatch batch;
    AsyncEvent committed;
  };
  if (!store_.IsWritable()) co_return store_.GetHealthStatus();
  const auto commit = std::make_shared<PendingCommit>(std::move(batch), AsyncEvent(loop));
  SubmitBatch(loop, commit->batch, [commit] { commit->committed.Set(); });
  while (store_.IsWritable()) {
    const bool is_durable =
        co_await commit->committed.Wait({loop.GetTime() + kFailurePollInterval});
    if (is_durable) co_return absl::OkStatus();
  }
  co_return store_.GetHealthStatus();
}

Task<absl::Status> LocalStore::DeleteRanges(Loop& loop, const std::vector<RangeId>& ranges,
                                            storage::WriteBatch batch) {
  std::vector<storage::KeyRange> key_ranges;
  for (const auto run :
       ranges | std::views::chunk_by([](RangeId a, RangeId b) { return b == a + 1; })) {
    key_ranges.push_back({storage::MakeTokenKeyRange(run.front(), GetRangeCount()).begin,
                          storage::MakeTokenKeyRange(run.back(), GetRangeCount()).end});
  }
  return DeleteKeyRanges(loop, std::move(key_ranges), std::move(batch));
}

Task<absl::Status> LocalStore::DeleteKeyspace(Loop& loop, uint32_t keyspace) {
  std::vector<storage::KeyRange> key_ranges = co_await RunBlocking(
      loop, WorkClass::kBackgroundIo, [&] { return FindKeyspaceKeyRanges(store_, keyspace); });
  co_return co_await DeleteKeyRanges(loop, std::move(key_ranges), storage::WriteBatch());
}

Task<absl::Status> LocalStore::DeleteKeyRanges(Loop& loop,
                                               std::vector<storage::KeyRange> key_ranges,
                                               storage::WriteBatch batch) {
  const absl::Status status = co_await RunBlocking(
      loop, WorkClass::kBackgroundIo, [&] { return AddRangeDeletions(store_, key_ranges, batch); });
  if (!status.ok() || batch.IsEmpty()) co_return status;
  co_return co_await CommitBatch(loop, std::move(batch));
}

Task<absl::Status> LocalStore::IngestFile(Loop& loop, storage::FileWriter& file,
                                          std::vector<RangeId> ranges) {
  const absl::Status status =
      co_await RunBlocking(loop, WorkClass::kBackgroundIo, [&] { return file.IngestFile(); });
  PublishReplacedRanges(ranges);  // An ingestion may have taken effect despite an error.
  co_return status;
}

void LocalStore::PublishBatch(Loop& loop, const storage::WriteBatch& batch) {
  std::vector<RangeId> replaced_ranges;
  for (size_t i = 0; i < batch.GetMutationCount(); ++i) {
    const storage::WriteBatch::Mutation mutation = batch[i];
    if (mutation.column_family != ColumnFamily::kRecords) continue;
    const RangeId range = storage::GetRangeId(mutation.key, GetRangeCount());
    if (mutation.kind == storage::WriteBatch::MutationKind::kDeleteRange) {
      replaced_ranges.append_range(
          std::views::iota(range, storage::GetRangeId(mutation.value, GetRangeCount()) + 1));
    } else {
      watermarks_[range].stats_dirty.store(true, std::memory_order_release);
      if (!mutation.value.empty() && storage::IsInKeyspace(mutation.key, storage::kResultKeyspace))
        watermarks_[range].may_have_result_rows = true;
    }
  }
  if (!replaced_ranges.empty()) {
    PublishReplacedRanges(replaced_ranges);
    ++range_deletion_count_;
  }
  for (const auto& [observer_loop, observer] : observers_) {
    if (observer_loop == &loop) observer->OnBatchCommitted(batch);
  }
}

void LocalStore::PublishReplacedRanges(const std::vector<RangeId>& ranges) {
  tombstone_runs_.ClearRuns();
  for (const RangeId range : ranges)
    watermarks_[range].stats_dirty = watermarks_[range].may_have_result_rows = true;
  for (const auto& [loop, observer] : observers_) {
    loop->Post([observer, ranges] { observer->OnRangesReplaced(ranges); });
  }
}

}  // namespace gyre::replication
