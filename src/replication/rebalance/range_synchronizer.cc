#include "src/replication/rebalance/range_synchronizer.h"

#include <ranges>

#include "absl/algorithm/container.h"
#include "src/replication/request_log.h"

namespace gyre::replication {
namespace {

using Opcode = ReplicaRequest::Opcode;

constexpr Duration kRetryDelay = 200ms;

}  // namespace

RangeSynchronizer::RangeSynchronizer(RingView& view, LocalStore& store, RepairClient& repair_client,
                                     const ReplicationOptions& options, membership::RingPtr ring,
                                     TransferProgress& progress)
    : view_(view),
      store_(store),
      repair_client_(repair_client),
      options_(options),
      ring_(std::move(ring)),
      progress_(progress) {
  for (RangeId range = 0; range < ring_->GetRangeCount(); ++range) {
    if (ring_->GetNextLayout().IsReplica(view.GetSelfId(), range) && ring_->IsRangeChanging(range))
      pending_ranges_.push_back(range);
  }
  progress_.BeginEpoch(ring_->GetEpoch(), pending_ranges_.size());
}

Task<bool> RangeSynchronizer::SynchronizeRanges() {
  const ComparisonSpec spec{
      .epoch = ring_->GetEpoch(),
      .include_promises = true,
      .visit = [this](const RepairCandidate& candidate) { return ReconcileItem(candidate); }};
  while (view_.GetRing()->GetEpoch() == ring_->GetEpoch()) {
    // Activate all ranges before comparing any, since client operations may be waiting for this
    // node's vote in a joint quorum.
    std::vector<RangeComparison> comparisons;
    for (const std::span<RangeId> chunk :
         pending_ranges_ | std::views::chunk(options_.ranges_per_chunk)) {
      std::vector<Task<RangeComparison>> activations;
      for (const RangeId range : chunk) activations.push_back(ActivateRange(range));
      std::vector<RangeComparison> activated = co_await WhenAll(activations);
      absl::c_move(activated, std::back_inserter(comparisons));
    }
    pending_ranges_.clear();
    absl::Status error;
    for (const std::span<RangeComparison> chunk :
         comparisons | std::views::chunk(options_.ranges_per_chunk)) {
      co_await comparator_.CompareReplicas(spec, chunk);
      for (const RangeComparison& comparison : chunk) {
        error.Update(comparison.status);
        comparison.status.ok() ? progress_.RecordProgress(1, 0)
                               : pending_ranges_.push_back(comparison.range);
      }
    }
    if (pending_ranges_.empty()) error = co_await view_.SaveRetentionFloor();
    if (error.ok()) co_return true;
    progress_.RecordError(error);
    co_await Sleep(view_.GetLoop(), kRetryDelay);
  }
  co_return false;
}

Task<RangeComparison> RangeSynchronizer::ActivateRange(RangeId range) {
  const membership::QuorumGroup old_group = ring_->GetOldReplicas(range);
  RangeComparison comparison{.range = range,
                             .after_hlc = store_.GetWatermarks()[range].repaired_watermark};
  comparison.status = view_.CheckQuorumAlive(old_group);
  if (!comparison.status.ok()) co_return comparison;

  QuorumResult old_quorum_state;
  if (old_group.quorum_size > 0) {
    const ReplicaRequest clock_request{.opcode = Opcode::kGetClock, .range = range};
    old_quorum_state =
        co_await repair_client_.SendToGroup(clock_request, old_group, ring_->GetEpoch());
    comparison.status = old_quorum_state.status;
    if (!comparison.status.ok()) co_return comparison;
    comparison.nodes = SelectNodes(old_group.nodes, old_quorum_state.ack_mask);
    if (!absl::c_linear_search(comparison.nodes, view_.GetSelfId()))
      comparison.nodes.push_back(view_.GetSelfId());
  }
  // The old replicas' replies have advanced this node's hybrid logical clock.
  const Timestamp clock{repair_client_.GetClockTime()};
  const ReplicaRequest activate_request{.opcode = Opcode::kActivateRange,
                                        .range = range,
                                        .timestamp = clock,
                                        .bound = old_quorum_state.max_low_watermark};
  const QuorumResult activation_result = co_await SendToSelf(activate_request);
  comparison.status = activation_result.status;
  co_return comparison;
}

Task<absl::Status> RangeSynchronizer::ReconcileItem(const RepairCandidate& candidate) {
  const membership::QuorumGroup old_group = ring_->GetOldReplicas(candidate.comparison->range);
  const ReplicaRequest state_request{.opcode = Opcode::kGetAcceptorState, .key = candidate.key};
  const QuorumResult old_quorum_state =
      co_await repair_client_.SendToGroup(state_request, old_group, ring_->GetEpoch());
  if (!old_quorum_state.status.ok()) co_return old_quorum_state.status;

  ReplicaRequest install_request{.opcode = Opcode::kInstallAcceptorState,
                                 .key = candidate.key,
                                 .timestamp = old_quorum_state.max_promise};
  const bool is_result_row = storage::IsInKeyspace(candidate.key, storage::kResultKeyspace);
  if (old_quorum_state.IsUnanimous() || is_result_row)
    install_request.record = old_quorum_state.latest_record;
  const QuorumResult local_state = co_await SendToSelf(install_request);
  if (!local_state.status.ok() || is_result_row) co_return local_state.status;

  const bool is_record_current = local_state.max_timestamp.hlc > old_quorum_state.max_clock ||
                                 (old_quorum_state.IsUnanimous() &&
                                  local_state.max_timestamp == old_quorum_state.max_timestamp);
  const Timestamp local_ballot = ExtractLogBallot(local_state.latest_log);
  const Timestamp old_ballot = ExtractLogBallot(old_quorum_state.latest_log);
  if (is_record_current && local_ballot.hlc > old_quorum_state.max_clock)
    co_return absl::OkStatus();
  if (is_record_current && !old_quorum_state.do_logs_differ && local_ballot <= old_ballot) {
    if (local_ballot == old_ballot) co_return absl::OkStatus();
    const ReplicaRequest log_request{.opcode = Opcode::kInstallRequestLog,
                                     .key = candidate.key,
                                     .argument = old_quorum_state.latest_log};
    co_return (co_await SendToSelf(log_request)).status;
  }

  // This needs a CASPaxos round. A quorum read could miss this node's own record, which the old
  // replicas may have rejected, and which could still reach a majority of the new replicas.
  const Result<ItemResult> round_result =
      co_await repair_client_.RunIdentityRound(candidate.key, ConsistencyLevel::kQuorum);
  if (!round_result) co_return round_result.error().status;
  install_request.record = round_result->record;
  const QuorumResult install_result = co_await SendToSelf(install_request);
  co_return install_result.status;
}

QuorumClient::QuorumAwaiter RangeSynchronizer::SendToSelf(const ReplicaRequest& request) {
  return repair_client_.SendToAll(request, {view_.GetSelfId()}, ring_->GetEpoch());
}

}  // namespace gyre::replication
