#include "src/replication/repair/lost_key_restorer.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "absl/algorithm/container.h"
#include "runtime/log.h"

namespace gyre::replication {
namespace {

using Opcode = ReplicaRequest::Opcode;
using membership::Ring;

constexpr Duration kRetryDelay = 500ms;

Task<absl::Status> SendAndGetStatus(RepairClient& repair_client, ReplicaRequest request,
                                    membership::ReplicaSet nodes, uint64_t epoch) {
  co_return (co_await repair_client.SendToAll(request, nodes, epoch)).status;
}

}  // namespace

LostKeyRestorer::LostKeyRestorer(RingView& view, LocalStore& store, RepairClient& repair_client,
                                 const ReplicationOptions& options)
    : view_(view),
      store_(store),
      repair_client_(repair_client),
      options_(options),
      fence_hlc_(store.GetReader().GetClock()) {
  if (!store.GetLostKeys().IsEmpty()) tasks_.Spawn(RunRestoreLoop());
}

Task<> LostKeyRestorer::RunRestoreLoop() {
  while (!(last_error_ = co_await SaveLowWatermarks()).ok())
    co_await Sleep(view_.GetLoop(), kRetryDelay);
  while (true) {
    absl::Status status;
    const storage::LostKeyRanges lost = store_.GetLostKeys().GetSnapshot();
    for (const storage::KeyRange& key_range : lost.items.GetKeyRanges()) {
      storage::LostKeyRanges single_key_range;
      single_key_range.items.Add(key_range);
      std::vector<RangeId> ranges = GetAffectedRanges(single_key_range, store_.GetRangeCount());
      for (const std::span<RangeId> chunk : ranges | std::views::chunk(options_.ranges_per_chunk)) {
        status.Update(co_await RestoreKeyRange(key_range, chunk));
      }
    }
    last_error_ = status;
    if (store_.GetLostKeys().IsEmpty()) break;
    co_await Sleep(view_.GetLoop(), kRetryDelay);
  }
  LogInfo("all key ranges lost to corruption have been restored");
}

// LostKeyTable::LoadFromStore has advanced the low watermarks only in memory.
Task<absl::Status> LostKeyRestorer::SaveLowWatermarks() {
  storage::LostKeyRanges lost = store_.GetLostKeys().GetSnapshot();
  std::vector<RangeId> ranges = GetAffectedRanges(lost, store_.GetRangeCount());
  for (const std::span<RangeId> chunk : ranges | std::views::chunk(options_.ranges_per_chunk)) {
    std::vector<Task<absl::Status>> saves;
    for (const RangeId range : chunk) {
      // With a bound of 0, this request only persists the watermarks.
      saves.push_back(SendAndGetStatus(
          repair_client_, {.opcode = Opcode::kAdvanceRepairedWatermark, .range = range},
          {view_.GetSelfId()}, view_.GetRing()->GetEpoch()));
    }
    for (const absl::Status& status : co_await WhenAll(saves)) {
      if (!status.ok()) co_return status;
    }
  }
  lost.has_lost_metadata = false;
  co_return co_await SaveRemainingKeyRanges(std::move(lost));
}

Task<absl::Status> LostKeyRestorer::RestoreKeyRange(const storage::KeyRange& key_range,
                                                    std::span<const RangeId> ranges) {
  const membership::RingPtr ring = view_.GetRing();
  std::vector<Task<RangeComparison>> fences;
  for (const RangeId range : ranges) fences.push_back(FenceSources(*ring, range));
  std::vector<RangeComparison> comparisons = co_await WhenAll(fences);
  const ComparisonSpec spec{
      .epoch = ring->GetEpoch(),
      .key_range = key_range,
      .include_promises = true,
      .visit = [&](const RepairCandidate& candidate) { return RestoreItem(*ring, candidate); }};
  co_await comparator_.CompareReplicas(spec, comparisons);

  absl::Status status = co_await view_.SaveRetentionFloor();
  if (!status.ok()) co_return status;
  storage::LostKeyRanges remaining = store_.GetLostKeys().GetSnapshot();
  for (const RangeComparison& comparison : comparisons) {
    status.Update(comparison.status);
    if (!comparison.status.ok()) continue;
    remaining.items.Remove(IntersectWithRange(key_range, comparison.range, ring->GetRangeCount()));
  }
  status.Update(co_await SaveRemainingKeyRanges(std::move(remaining)));
  co_return status;
}

Task<RangeComparison> LostKeyRestorer::FenceSources(const Ring& ring, RangeId range) {
  const NodeId self = view_.GetSelfId();
  RangeComparison comparison{.range = range};
  // A range is cleared before it is streamed to this node, so an unassigned one needs no restore.
  if (!ring.GetCurrentLayout().IsReplica(self, range) &&
      !ring.GetNextLayout().IsReplica(self, range))
    co_return comparison;
  const membership::QuorumGroup sources = ring.GetRestoreSources(self, range);
  if (sources.quorum_size == 0) co_return comparison;
  comparison.status = view_.CheckQuorumAlive(sources);
  if (!comparison.status.ok()) co_return comparison;

  // Choose at random, so that a retry can avoid a source that has lost the same keys.
  comparison.nodes = view_.SelectLiveNodes(sources.nodes);
  while (comparison.nodes.size() > sources.quorum_size) {
    comparison.nodes.erase(comparison.nodes.begin() +
                           view_.GetLoop().GenerateRandom() % comparison.nodes.size());
  }
  // A write that counts this node's lost acknowledgement must not reach its quorum after the
  // sources have been read.
  const ReplicaRequest fence_request{
      .opcode = Opcode::kAdvanceLowWatermark, .range = range, .bound = fence_hlc_};
  comparison.status =
      co_await SendAndGetStatus(repair_client_, fence_request, comparison.nodes, ring.GetEpoch());
  comparison.nodes.push_back(self);
  co_return comparison;
}

Task<absl::Status> LostKeyRestorer::RestoreItem(const Ring& ring,
                                                const RepairCandidate& candidate) {
  const membership::ReplicaSet sources(candidate.comparison->nodes.begin(),
                                       candidate.comparison->nodes.end() - 1);
  const QuorumResult quorum_result = co_await repair_client_.SendToAll(
      {.opcode = Opcode::kGetAcceptorState, .key = candidate.key}, sources, ring.GetEpoch());
  if (!quorum_result.status.ok()) co_return quorum_result.status;
  std::string record = quorum_result.latest_record;
  std::string request_log = quorum_result.latest_log;
  const bool is_result_row = storage::IsInKeyspace(candidate.key, storage::kResultKeyspace);
  if (is_result_row && record.empty()) co_return absl::OkStatus();
  // Copying the latest of several records could violate a promise that this node has lost.
  if (!is_result_row && (!quorum_result.IsUnanimous() || quorum_result.do_logs_differ)) {
    Result<ItemResult> round_result =
        co_await repair_client_.RunIdentityRound(candidate.key, ConsistencyLevel::kQuorum);
    if (!round_result) co_return round_result.error().status;
    record = std::move(round_result->record);
    request_log = storage::DecodeTrustedRecord(record).request_log;
  }
  // After an accepted data loss, this node may have the only copy of a write. A local record above
  // the repaired watermark cannot have been deleted and purged, so it is kept if newer.
  const bool are_sources_complete =
      sources.size() >= (ring.GetCurrentLayout().GetEffectiveReplicaCount() + 1) / 2;
  const ReplicaRequest restore_request{
      .opcode = Opcode::kRestore,
      .key = candidate.key,
      .timestamp = quorum_result.max_promise,
      .bound = are_sources_complete
                   ? UINT64_MAX
                   : store_.GetWatermarks()[candidate.comparison->range].repaired_watermark.load(),
      .record = record};
  const absl::Status status = co_await SendAndGetStatus(repair_client_, restore_request,
                                                        {view_.GetSelfId()}, ring.GetEpoch());
  if (!status.ok() || request_log.empty()) co_return status;
  const ReplicaRequest log_request{
      .opcode = Opcode::kInstallRequestLog, .key = candidate.key, .argument = request_log};
  co_return co_await SendAndGetStatus(repair_client_, log_request, {view_.GetSelfId()},
                                      ring.GetEpoch());
}

Task<absl::Status> LostKeyRestorer::SaveRemainingKeyRanges(storage::LostKeyRanges remaining) {
  const std::string bytes = storage::EncodeLostKeyRanges(remaining);
  if (bytes == storage::EncodeLostKeyRanges(store_.GetLostKeys().GetSnapshot())) {
    co_return absl::OkStatus();
  }
  storage::WriteBatch batch;
  if (bytes.empty()) {
    batch.Delete(storage::ColumnFamily::kMeta, storage::kLostKeyRangesKey);
  } else {
    batch.Put(storage::ColumnFamily::kMeta, storage::kLostKeyRangesKey, bytes);
  }
  const absl::Status status = co_await store_.CommitBatch(view_.GetLoop(), std::move(batch));
  if (status.ok()) store_.GetLostKeys().ReplaceKeyRanges(std::move(remaining));
  co_return status;
}

}  // namespace gyre::replication
