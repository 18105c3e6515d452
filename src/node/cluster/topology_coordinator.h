#pragma once

#include <map>
#include <set>

#include "src/node/cluster/cluster_view.h"

namespace gyre::node {

// Moves the ring from the current to the desired membership: plans a change, polls the nodes'
// transfer progress, and proposes each phase transition. Every member has one, and those of the
// first kActiveCoordinatorsMax live members are active; consensus makes concurrent coordinators
// safe. Requires a ring.
class TopologyCoordinator {
 public:
  TopologyCoordinator(ClusterView& cluster, Duration remove_dead_after);

 private:
  Task<> RunCoordinatorLoop();
  size_t ComputeRank(const membership::Ring& ring) const;
  Task<> RaiseProtocolIfReady(const membership::Ring& ring);
  Task<> BeginChange(const membership::Ring& ring);
  Task<> AdvancePhase(const membership::Ring& ring);
  Task<> CompleteStaleProposal(const membership::Ring& ring);
  Task<> RemoveExpiredDeadNode(const membership::Ring& ring);

  bool ShouldAbortChange(const membership::Ring& ring) const;
  // Returns whether some range has a live quorum among its old replicas but not among its new ones.
  bool IsNewQuorumUnavailable(const membership::Ring& ring) const;
  bool IsPhaseComplete(const membership::Ring& ring) const;
  // Proposes the result of `transition`, unless the cluster state has changed since `ring`.
  Task<> ProposeTransition(const membership::Ring& ring,
                           std::function<void(pb::ClusterState&)> transition);

  ClusterView& cluster_;
  const Duration remove_dead_after_;
  uint64_t completion_epoch_ = 0;
  // The state version at which a pending proposal was last seen.
  uint64_t pending_proposal_version_ = 0;
  std::set<NodeId> completed_nodes_;
  std::map<NodeId, Time> dead_since_;
  TaskScope tasks_;
};

}  // namespace gyre::node
