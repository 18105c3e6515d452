#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "membership/ring/ring.h"
#include "runtime/synchronization.h"

namespace gyre::membership {

// ProposeChange fails once no state has been chosen for this long.
inline constexpr Duration kChangeTimeout = 3s;

// Maintains this node's copy of the cluster state, and chooses each next version by single-decree
// Paxos among the members of the current layout. Any node may propose, so there is no leader.
// Confined to one loop.
class MetadataConsensus {
 public:
  struct ConsensusCallbacks {
    // Called with each chosen state before it is saved. An error fails the save.
    std::function<Task<absl::Status>(const Ring& ring)> prepare_storage;
    // Durably replaces the saved pb::ConsensusRecord.
    std::function<Task<absl::Status>(std::string bytes)> save_record;
    // Calls HandleProposal on node `id`, which may be this node. Fails after a short timeout.
    std::function<Task<absl::StatusOr<pb::AcceptorState>>(NodeId id, pb::Proposal proposal)>
        send_proposal;
    // Called when GetRing() has changed and is durable. `should_broadcast` is true if this node was
    // the proposer that saw the state chosen.
    std::function<void(bool should_broadcast)> on_learned;
  };
  using StateMutation = std::function<absl::Status(pb::ClusterState&)>;

  // `ring` and `acceptor_state` are from the saved record.
  MetadataConsensus(Loop& loop, RingPtr ring, pb::AcceptorState acceptor_state,
                    ConsensusCallbacks callbacks);

  // Returns null until the node belongs to a cluster.
  const RingPtr& GetRing() const { return ring_; }

  // Paxos learner: persists and installs the chosen `state` if it is newer than GetRing().
  Task<absl::Status> LearnState(pb::ClusterState state);
  // Paxos acceptor. Fails unless `proposal` is for the version after GetRing().
  Task<absl::StatusOr<pb::AcceptorState>> HandleProposal(pb::Proposal proposal);

  // Applies `mutation` to the latest state, and proposes the result until it is chosen, `context`
  // expires or kChangeTimeout passes; nothing is proposed after that. If `mutation` fails or
  // changes nothing, that result is returned only after a majority has confirmed that its input was
  // the latest state. Returns the error of `mutation`; or UNAVAILABLE if there was no majority and
  // no acceptor was sent the new state; or DEADLINE_EXCEEDED if the change may still take effect.
  // `excluded_nodes` are not acceptors. `mutation` may run several times, and INVALID_ARGUMENT from
  // it must not depend on the state.
  Task<absl::Status> ProposeChange(StateMutation mutation, RequestContext context,
                                   std::vector<NodeId> excluded_nodes = {});
  // On success, GetRing() is at least as new as every state that was chosen before the call.
  Task<absl::Status> SynchronizeState(RequestContext context);
  // Runs one Paxos round to choose `candidate` as the version after `base`. Does nothing if that
  // version is already known.
  Task<absl::Status> ProposeSuccessor(const Ring& base, pb::ClusterState candidate);

  // Returns true if this node has accepted a value for the next version, and has not learned which
  // value was chosen.
  bool HasPendingProposal() const { return ring_ != nullptr && acceptor_state_.has_value(); }
  // Runs one Paxos round for the pending proposal. Its value may already be chosen, with the result
  // known only to a node that has failed.
  Task<absl::Status> CompletePendingProposal();

  // Runs one Paxos round to choose the initial state, which all its members must accept. If another
  // node's proposal takes precedence, GetRing() becomes that state.
  Task<absl::Status> BootstrapCluster(pb::ClusterState state, RequestContext context);

 private:
  struct VoteCollector;
  struct Installation {
    AsyncEvent finished;
    absl::Status status = {};
  };

  // Runs one Paxos round for `version`, and learns whichever value is chosen. Without a
  // `candidate`, it ends after the prepare phase if no value has been accepted.
  Task<absl::Status> RunPaxosRound(QuorumGroup acceptors, uint64_t version,
                                   std::optional<pb::ClusterState> candidate, bool& accept_sent,
                                   RequestContext context = {});
  // Waits until a quorum of `acceptors` acknowledges `proposal`, and returns the response with the
  // highest accepted ballot.
  Task<absl::StatusOr<pb::AcceptorState>> CollectVotes(const QuorumGroup& acceptors,
                                                       const pb::Proposal& proposal,
                                                       RequestContext context);
  Task<> RequestVote(NodeId id, std::shared_ptr<VoteCollector> collector);
  Task<> InstallChosenState(pb::ClusterState state, std::shared_ptr<Installation> installation);
  pb::Proposal MakeProposal(uint64_t version);

  // Both run under save_semaphore_, so that each saved record is based on the previous one.
  Task<absl::Status> InstallState(pb::ClusterState state, bool should_broadcast);
  Task<absl::StatusOr<pb::AcceptorState>> UpdateAcceptorState(pb::Proposal proposal);

  Loop& loop_;
  const ConsensusCallbacks callbacks_;
  RingPtr ring_;
  pb::AcceptorState acceptor_state_;
  uint64_t max_round_ = 0;
  absl::Status
      last_round_error_;  // Explains the timeout of a change that was waiting for its turn.
  AsyncSemaphore save_semaphore_;
  AsyncSemaphore propose_semaphore_;
  TaskScope tasks_;
};

}  // namespace gyre::membership
