#include "membership/consensus/metadata_consensus.h"

#include <algorithm>
#include <tuple>
#include "runtime/backoff.h"
#include "runtime/format.h"

namespace gyre::membership {
namespace {

constexpr Duration kBackoffMin = 20ms;
constexpr Duration kBackoffMax = 1s;

auto GetBallotOrder(const pb::Ballot& ballot) {
  return std::tuple(ballot.round(), ballot.proposer());
}

QuorumGroup GetInitialMembers(const pb::ClusterState& state) {
  QuorumGroup group;
  for (const pb::Member& member : state.current().members()) group.nodes.push_back(member.id());
  group.quorum_size = group.nodes.size();
  return group;
}

bool IsSameState(const pb::ClusterState& a, const pb::ClusterState& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

std::string EncodeRecord(const RingPtr& ring, const pb::AcceptorState& acceptor_state) {
  pb::ConsensusRecord record;
  if (ring != nullptr) *record.mutable_state() = ring->GetState();
  *record.mutable_acceptor_state() = acceptor_state;
  return record.SerializeAsString();
}

}  // namespace

struct MetadataConsensus::VoteCollector {
  VoteCollector(Loop& loop, pb::Proposal proposal)
      : proposal(std::move(proposal)), response_received(loop) {}

  const pb::Proposal proposal;
  AsyncConditionVariable response_received;
  size_t ack_count = 0;
  size_t failure_count = 0;
  bool is_preempted = false;
  pb::AcceptorState highest_accepted;
};

MetadataConsensus::MetadataConsensus(Loop& loop, RingPtr ring, pb::AcceptorState acceptor_state,
                                     ConsensusCallbacks callbacks)
    : loop_(loop),
      callbacks_(std::move(callbacks)),
      ring_(std::move(ring)),
      acceptor_state_(std::move(acceptor_state)),
      save_semaphore_(loop, 1),
      propose_semaphore_(loop, 1) {}

Task<absl::Status> MetadataConsensus::LearnState(pb::ClusterState state) {
  return save_semaphore_.RunWithPermit(InstallState(std::move(state), /*should_broadcast=*/false));
}

Task<absl::Status> MetadataConsensus::InstallState(pb::ClusterState state, bool should_broadcast) {
  if (ring_ != nullptr && (state.cluster_id() != ring_->GetState().cluster_id() ||
                           state.version() <= ring_->GetVersion())) {
    co_return absl::OkStatus();
  }
  const absl::StatusOr<RingPtr> ring = Ring::Create(std::move(state));
  if (!ring.ok()) co_return ring.status();
  absl::Status save_status = co_await callbacks_.prepare_storage(**ring);
  if (save_status.ok())
    save_status = co_await callbacks_.save_record(EncodeRecord(*ring, pb::AcceptorState()));
  if (!save_status.ok()) co_return save_status;
  ring_ = *ring;
  acceptor_state_.Clear();
  callbacks_.on_learned(should_broadcast);
  co_return absl::OkStatus();
}

Task<absl::StatusOr<pb::AcceptorState>> MetadataConsensus::HandleProposal(pb::Proposal proposal) {
  return save_semaphore_.RunWithPermit(UpdateAcceptorState(std::move(proposal)));
}

Task<absl::StatusOr<pb::AcceptorState>> MetadataConsensus::UpdateAcceptorState(
    pb::Proposal proposal) {
  if (proposal.version() != (ring_ == nullptr ? 1 : ring_->GetVersion() + 1)) {
    co_return absl::AbortedError(
        "the proposal is not for the acceptor's next cluster state version");
  }
  if (GetBallotOrder(proposal.ballot()) >= GetBallotOrder(acceptor_state_.promised())) {
    pb::AcceptorState acceptor_state = acceptor_state_;
    *acceptor_state.mutable_promised() = proposal.ballot();
    if (proposal.has_value()) {
      *acceptor_state.mutable_accepted() = proposal.ballot();
      *acceptor_state.mutable_value() = proposal.value();
    }
    const absl::Status save_status =
        co_await callbacks_.save_record(EncodeRecord(ring_, acceptor_state));
    if (!save_status.ok()) co_return save_status;
    acceptor_state_ = std::move(acceptor_state);
  }
  pb::AcceptorState response = acceptor_state_;
  // Only the prepare phase needs the value.
  if (proposal.has_value()) response.clear_value();
  co_return response;
}

Task<absl::Status> MetadataConsensus::ProposeChange(StateMutation mutation,
                                                    RequestContext request_context,
                                                    std::vector<NodeId> excluded_nodes) {
  const auto start_timeout = [&] {
    return request_context.LimitDeadline(loop_.GetTime() + kChangeTimeout);
  };
  RequestContext context = start_timeout();
  bool accept_sent = false;
  for (ExponentialBackoff backoff(kBackoffMin, kBackoffMax); !context.IsExpired(loop_.GetTime());) {
    const RingPtr base = ring_;
    pb::ClusterState candidate = base->GetState();
    const absl::Status mutation_status = mutation(candidate);
    if (absl::IsInvalidArgument(mutation_status)) co_return mutation_status;
    std::optional<pb::ClusterState> successor;
    if (mutation_status.ok() && !IsSameState(candidate, base->GetState())) {
      candidate.set_version(base->GetVersion() + 1);
      successor = std::move(candidate);
    }
    const absl::Status status = co_await propose_semaphore_.RunWithPermit(
        RunPaxosRound(base->GetAcceptors(excluded_nodes), base->GetVersion() + 1, successor,
                      accept_sent, context),
        context);
    if (ring_ == base && status.ok()) co_return mutation_status;
    if (successor && IsSameState(*successor, ring_->GetState())) co_return absl::OkStatus();
    if (ring_ != base) {
      context = start_timeout();  // Another change was chosen, so there is a majority.
      continue;
    }
    if (!context.IsExpired(loop_.GetTime())) last_round_error_ = status;
    co_await Sleep(loop_, loop_.ApplyJitter(backoff.TakeDelay()), context);
  }
  const absl::Status cause = last_round_error_.ok() ? context.MakeExpiryError() : last_round_error_;
  co_return accept_sent ? absl::DeadlineExceededError(cause.message())
                        : absl::UnavailableError(cause.message());
}

Task<absl::Status> MetadataConsensus::SynchronizeState(RequestContext context) {
  return ProposeChange([](pb::ClusterState& /*state*/) { return absl::OkStatus(); }, context);
}

Task<absl::Status> MetadataConsensus::ProposeSuccessor(const Ring& base,
                                                       pb::ClusterState candidate) {
  candidate.set_version(base.GetVersion() + 1);
  bool accept_sent = false;
  co_return co_await propose_semaphore_.RunWithPermit(RunPaxosRound(
      base.GetAcceptors({}), base.GetVersion() + 1, std::move(candidate), accept_sent));
}

Task<absl::Status> MetadataConsensus::CompletePendingProposal() {
  if (!HasPendingProposal()) co_return absl::OkStatus();
  const RingPtr base = ring_;
  co_return co_await ProposeSuccessor(*base, acceptor_state_.value());
}

Task<absl::Status> MetadataConsensus::BootstrapCluster(pb::ClusterState state,
                                                       RequestContext context) {
  state.set_version(1);
  bool accept_sent = false;
  co_return co_await propose_semaphore_.RunWithPermit(
      RunPaxosRound(GetInitialMembers(state), 1, state, accept_sent, context), context);
}

Task<absl::Status> MetadataConsensus::RunPaxosRound(QuorumGroup acceptors, uint64_t version,
                                                    std::optional<pb::ClusterState> candidate,
                                                    bool& accept_sent, RequestContext context) {
  if (ring_ != nullptr && ring_->GetVersion() >= version) co_return absl::OkStatus();
  pb::Proposal proposal = MakeProposal(version);
  absl::StatusOr<pb::AcceptorState> promise = co_await CollectVotes(acceptors, proposal, context);
  // The initial state has no predecessor to define its acceptors, so they are its own members.
  // Adopting another proposer's value therefore requires a prepare phase among that value's
  // members.
  while (proposal.version() == 1 && promise.ok() && promise->has_value() &&
         GetInitialMembers(promise->value()).nodes != acceptors.nodes) {
    candidate = promise->value();
    acceptors = GetInitialMembers(*candidate);
    promise = co_await CollectVotes(acceptors, proposal, context);
  }
  if (!promise.ok()) co_return promise.status();
  if (!promise->has_value() && !candidate) co_return absl::OkStatus();

  if (context.IsExpired(loop_.GetTime())) co_return context.MakeExpiryError();
  accept_sent |= !promise->has_value();
  *proposal.mutable_value() = promise->has_value() ? promise->value() : *candidate;
  const absl::StatusOr<pb::AcceptorState> accepted =
      co_await CollectVotes(acceptors, proposal, context);
  if (!accepted.ok()) co_return accepted.status();

  // The chosen state is installed even if the request expires during the sync.
  const auto installation = std::make_shared<Installation>(AsyncEvent(loop_));
  tasks_.Spawn(InstallChosenState(proposal.value(), installation));
  const bool is_installed = co_await installation->finished.Wait(context);
  co_return is_installed ? installation->status : context.MakeExpiryError();
}

Task<> MetadataConsensus::InstallChosenState(pb::ClusterState state,
                                             std::shared_ptr<Installation> installation) {
  installation->status = co_await save_semaphore_.RunWithPermit(
      InstallState(std::move(state), /*should_broadcast=*/true));
  installation->finished.Set();
}

pb::Proposal MetadataConsensus::MakeProposal(uint64_t version) {
  pb::Proposal proposal;
  proposal.set_version(version);
  proposal.mutable_ballot()->set_round(++max_round_);
  // Random, so that a restarted node cannot repeat a ballot.
  proposal.mutable_ballot()->set_proposer(loop_.GenerateRandom());
  return proposal;
}

Task<absl::StatusOr<pb::AcceptorState>> MetadataConsensus::CollectVotes(
    const QuorumGroup& acceptors, const pb::Proposal& proposal, RequestContext context) {
  const auto collector = std::make_shared<VoteCollector>(loop_, proposal);
  for (const NodeId id : acceptors.nodes) tasks_.Spawn(RequestVote(id, collector));
  while (collector->ack_count < acceptors.quorum_size) {
    if (collector->is_preempted)
      co_return absl::AbortedError("another node is changing the cluster");
    if (acceptors.nodes.size() < acceptors.quorum_size + collector->failure_count) {
      co_return absl::UnavailableError(
          FormatText("{} of the {} members must agree to a change, but {} did not respond",
                     acceptors.quorum_size, acceptors.nodes.size(), collector->failure_count));
    }
    if (context.IsExpired(loop_.GetTime())) co_return context.MakeExpiryError();
    co_await collector->response_received.Wait(context);
  }
  last_round_error_ = absl::OkStatus();
  co_return collector->highest_accepted;
}

Task<> MetadataConsensus::RequestVote(NodeId id, std::shared_ptr<VoteCollector> collector) {
  absl::StatusOr<pb::AcceptorState> acceptor_state =
      co_await callbacks_.send_proposal(id, collector->proposal);
  if (!acceptor_state.ok()) {
    ++collector->failure_count;
  } else if (GetBallotOrder(acceptor_state->promised()) !=
             GetBallotOrder(collector->proposal.ballot())) {
    max_round_ = std::max(max_round_, acceptor_state->promised().round());
    collector->is_preempted = true;
  } else {
    ++collector->ack_count;
    if (GetBallotOrder(acceptor_state->accepted()) >
        GetBallotOrder(collector->highest_accepted.accepted()))
      collector->highest_accepted = *std::move(acceptor_state);
  }
  collector->response_received.NotifyAll();
}

}  // namespace gyre::membership
