#include "src/node/cluster/topology_coordinator.h"

#include <algorithm>

#include "membership/planner/planner.h"
#include "membership/ring/state_mutations.h"
#include "runtime/blocking.h"
#include "runtime/log.h"
#include "src/node/cluster/inspection.h"

namespace gyre::node {
namespace {

using membership::RangeId;
using membership::Ring;

constexpr size_t kActiveCoordinatorsMax = 3;
constexpr Duration kIdleInterval = 1s;
// Membership requests within this interval of each other are batched into one plan.
constexpr Duration kBatchWindow = 300ms;
// The extra delay per rank, which lets the coordinator of the previous rank act first.
constexpr Duration kRankDelay = 500ms;

// The interval grows with the node count, because a poll goes to every node. A poll that overtook
// the broadcast of a ring would also make all nodes fetch the state from this one.
Duration ComputePollInterval(const Ring& ring) {
  return std::max<Duration>(50ms,
                            500us * static_cast<int>(ring.GetNextLayout().GetNodeIds().size()));
}

}  // namespace

TopologyCoordinator::TopologyCoordinator(ClusterView& cluster, Duration remove_dead_after)
    : cluster_(cluster), remove_dead_after_(remove_dead_after) {
  tasks_.Spawn(RunCoordinatorLoop());
}

Task<> TopologyCoordinator::RunCoordinatorLoop() {
  while (true) {
    const membership::RingPtr ring = cluster_.GetRing();
    const size_t rank = ComputeRank(*ring);
    const bool has_work =
        rank < kActiveCoordinatorsMax && (!ring->IsStable() || ring->HasPendingChanges() ||
                                          ring->GetProtocol() < ring->GetTargetProtocol());
    const Duration delay = (ring->IsStable() ? kBatchWindow : ComputePollInterval(*ring)) +
                           static_cast<int>(rank) * kRankDelay;
    co_await cluster_.GetRingChangedCondition().WaitFor(has_work ? delay : kIdleInterval);
    if (ring != cluster_.GetRing()) continue;

    if (remove_dead_after_ > 0s) co_await RemoveExpiredDeadNode(*ring);
    if (!has_work && cluster_.GetConsensus().HasPendingProposal())
      co_await CompleteStaleProposal(*ring);
    if (!has_work) continue;
    if (!ring->IsStable()) {
      co_await AdvancePhase(*ring);
      continue;
    }
    if (ring->GetProtocol() < ring->GetTargetProtocol()) co_await RaiseProtocolIfReady(*ring);
    if (ring == cluster_.GetRing() && ring->HasPendingChanges()) co_await BeginChange(*ring);
  }
}

size_t TopologyCoordinator::ComputeRank(const Ring& ring) const {
  size_t rank = 0;
  for (const NodeId id : ring.GetCurrentLayout().GetNodeIds()) {
    if (id == cluster_.GetLocalInstance().id()) return rank;
    if (!cluster_.IsDead(id)) ++rank;
  }
  return kActiveCoordinatorsMax;
}

// A node raises its data format before it adopts a state with a target protocol.
Task<> TopologyCoordinator::RaiseProtocolIfReady(const Ring& ring) {
  std::map<NodeId, pb::NodeStatus> node_statuses =
      co_await cluster_.FetchNodeStatuses(ring.GetAllNodeIds());
  const auto has_raised_format = [&](NodeId id) {
    return node_statuses[id].protocol() >= ring.GetTargetProtocol() &&
           node_statuses[id].state_version() >= ring.GetVersion();
  };
  if (std::ranges::all_of(ring.GetAllNodeIds(), has_raised_format))
    co_await ProposeTransition(ring, membership::RaiseProtocol);
}

Task<> TopologyCoordinator::BeginChange(const Ring& ring) {
  const pb::ClusterState& state = ring.GetState();
  const std::vector<pb::Member> members(state.desired_members().begin(),
                                        state.desired_members().end());
  const pb::Layout next_layout =
      co_await RunBlocking(cluster_.GetLoop(), WorkClass::kPlanning, [&] {
        return membership::PlanLayoutChange(ring.GetCurrentLayout(), members,
                                            state.replica_count());
      });
  const auto transition = [&](pb::ClusterState& latest_state) {
    membership::BeginStreaming(latest_state, next_layout);
  };
  co_await ProposeTransition(ring, transition);
}

Task<> TopologyCoordinator::AdvancePhase(const Ring& ring) {
  if (ShouldAbortChange(ring)) co_return co_await ProposeTransition(ring, membership::AbortChange);

  if (std::exchange(completion_epoch_, ring.GetEpoch()) != ring.GetEpoch())
    completed_nodes_.clear();
  std::vector<NodeId> pending_nodes = ring.GetNextLayout().GetNodeIds();
  std::erase_if(pending_nodes, [&](NodeId id) { return completed_nodes_.contains(id); });
  const std::map<NodeId, pb::NodeStatus> node_statuses =
      co_await cluster_.FetchNodeStatuses(std::move(pending_nodes));
  for (const auto& [id, node_status] : node_statuses) {
    if (node_status.progress().epoch() == ring.GetEpoch() && node_status.progress().is_done())
      completed_nodes_.insert(id);
  }
  if (!IsPhaseComplete(ring)) co_return;
  if (ring.IsJointQuorum()) {
    co_await ProposeTransition(ring, membership::FinishChange);
  } else if (!IsNewQuorumUnavailable(ring)) {
    co_await ProposeTransition(ring, membership::BeginJointQuorum);
  }
}

bool TopologyCoordinator::ShouldAbortChange(const Ring& ring) const {
  for (const pb::Member& member : ring.GetState().next().members()) {
    const NodeId id = member.id();
    if (const pb::Member* desired_member =
            membership::FindMember(ring.GetState().desired_members(), id)) {
      if (desired_member->generation() != member.generation()) return true;
    } else if (ring.HasMatchingRange(
                   [&](RangeId range) { return ring.IsPendingReplica(id, range); })) {
      // The node is to be removed, so waiting for its transfer would be useless or never end.
      return true;
    }
  }
  return ring.IsJointQuorum() && IsNewQuorumUnavailable(ring);
}

bool TopologyCoordinator::IsNewQuorumUnavailable(const Ring& ring) const {
  const auto is_alive = [&](NodeId id) { return !cluster_.IsDead(id); };
  if (std::ranges::all_of(ring.GetNextLayout().GetNodeIds(), is_alive)) return false;
  return ring.HasMatchingRange([&](RangeId range) {
    return ring.GetOldReplicas(range).HasQuorum(is_alive) &&
           !ring.GetNewReplicas(range).HasQuorum(is_alive);
  });
}

bool TopologyCoordinator::IsPhaseComplete(const Ring& ring) const {
  const auto has_completed = [&](NodeId id) { return completed_nodes_.contains(id); };
  return !ring.HasMatchingRange([&](RangeId range) {
    const membership::QuorumGroup group = ring.GetNewReplicas(range);
    const auto is_pending = [&](NodeId id) {
      return !has_completed(id) && ring.IsPendingReplica(id, range);
    };
    return std::ranges::any_of(group.nodes, is_pending) ||
           (ring.IsJointQuorum() && ring.IsRangeChanging(range) && !group.HasQuorum(has_completed));
  });
}

// The original proposer gets one loop iteration to finish. Then only about kActiveCoordinatorsMax
// acceptors try at a time, to avoid dueling proposers.
Task<> TopologyCoordinator::CompleteStaleProposal(const Ring& ring) {
  if (std::exchange(pending_proposal_version_, ring.GetVersion()) != ring.GetVersion()) co_return;
  if (cluster_.GetLoop().GenerateRandom() % ring.GetCurrentLayout().GetNodeIds().size() >=
      kActiveCoordinatorsMax)
    co_return;
  const absl::Status status = co_await cluster_.GetConsensus().CompletePendingProposal();
  status.IgnoreError();
}

Task<> TopologyCoordinator::RemoveExpiredDeadNode(const Ring& ring) {
  const Time now = cluster_.GetLoop().GetTime();
  std::erase_if(dead_since_, [&](const auto& entry) { return !cluster_.IsDead(entry.first); });
  for (const pb::Member& member : ring.GetState().desired_members()) {
    const NodeId id = member.id();
    if (!cluster_.IsDead(id) ||
        now - dead_since_.emplace(id, now).first->second < remove_dead_after_) {
      continue;
    }
    // If no node can take over its ranges, the removal would only reduce the replica count.
    if (ring.GetState().desired_members_size() <= static_cast<int>(ring.GetState().replica_count()))
      co_return;
    const absl::Status safety_status = co_await CheckSafeToStop(cluster_, id, RequestContext());
    if (!safety_status.ok()) continue;
    LogWarning("removing {}, which has been dead for longer than --remove-dead-after",
               cluster_.GetMessageSender().DescribeNode(id));
    const auto transition = [&](pb::ClusterState& state) {
      membership::RequestRemoval(state, id).IgnoreError();
    };
    co_return co_await ProposeTransition(ring, transition);
  }
}

Task<> TopologyCoordinator::ProposeTransition(const Ring& ring,
                                              std::function<void(pb::ClusterState&)> transition) {
  pb::ClusterState candidate = ring.GetState();
  transition(candidate);
  // After a failure the next iteration retries, and `gyre status` shows the unavailable nodes.
  const absl::Status status =
      co_await cluster_.GetConsensus().ProposeSuccessor(ring, std::move(candidate));
  status.IgnoreError();
}

}  // namespace gyre::node
