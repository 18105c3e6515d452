#include "membership/ring/state_mutations.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "membership/ring/keyspaces.h"
#include "runtime/format.h"

namespace gyre::membership {
namespace {

using State = pb::ClusterState;

Members::iterator FindDesiredPosition(State& state, NodeId id) {
  return std::ranges::lower_bound(*state.mutable_desired_members(), id, {}, &pb::Member::id);
}

bool IsDesiredMember(const State& state, NodeId id) {
  return FindMember(state.desired_members(), id) != nullptr;
}

void AddDesiredMember(State& state, const pb::Member& member) {
  Members& desired_members = *state.mutable_desired_members();
  const auto index = FindDesiredPosition(state, member.id()) - desired_members.begin();
  *desired_members.Add() = member;
  // Inserts in sorted position: a dry run adds thousands of members on an event loop, so sorting
  // after each would be too slow.
  std::rotate(desired_members.pointer_begin() + index, desired_members.pointer_end() - 1,
              desired_members.pointer_end());
}

void MarkRemoved(State& state, NodeId id) {
  if (!absl::c_linear_search(state.removed(), id)) state.add_removed(id);
}

// A node's removal is final once it is in neither a layout nor `desired_members`.
void RemoveIfUnused(State& state, NodeId id) {
  if (!IsDesiredMember(state, id) && FindMember(state.current().members(), id) == nullptr &&
      FindMember(state.next().members(), id) == nullptr) {
    MarkRemoved(state, id);
  }
}

// Ends a ring change. On entry, `state.next()` must be the layout to discard.
void EnterStablePhase(State& state) {
  const Members discarded_members = state.next().members();
  state.clear_next();
  state.set_phase(State::STABLE);
  state.set_epoch(state.epoch() + 1);
  for (const pb::Member& member : discarded_members) RemoveIfUnused(state, member.id());
}

absl::Status MakeNodeLeavingError(NodeId id) {
  return absl::FailedPreconditionError(FormatText("node {} is leaving the cluster", FormatId(id)));
}

}  // namespace

State MakeInitialState(uint64_t cluster_id, pb::Layout layout, uint32_t replica_count) {
  State state;
  state.set_cluster_id(cluster_id);
  state.set_epoch(1);
  state.set_replica_count(replica_count);
  state.set_transfer_bytes_per_second(kDefaultTransferBytesPerSecond);
  CreateKeyspace(state, kDefaultKeyspaceName, 0s).IgnoreError();
  *state.mutable_desired_members() = layout.members();
  *state.mutable_current() = std::move(layout);
  return state;
}

absl::Status RequestJoin(State& state, const pb::Member& member) {
  const NodeId id = member.id();
  if (IsDesiredMember(state, id)) return absl::OkStatus();
  if (absl::c_linear_search(state.removed(), id) || FindMember(state.current().members(), id) ||
      FindMember(state.next().members(), id)) {
    return MakeNodeLeavingError(id);
  }
  if (absl::Status status = ValidateWeight(member.weight()); !status.ok()) return status;
  if (absl::Status status = ValidateZone(member.zone()); !status.ok()) return status;
  if (state.desired_members_size() >= static_cast<int>(kMembersMax)) {
    return absl::FailedPreconditionError(FormatText("a cluster has at most {} nodes", kMembersMax));
  }
  AddDesiredMember(state, member);
  return member.replaces() == 0 ? absl::OkStatus() : RequestRemoval(state, member.replaces());
}

absl::Status RequestRemoval(State& state, NodeId id) {
  if (!IsDesiredMember(state, id)) return absl::OkStatus();
  if (state.desired_members_size() == 1) {
    return absl::FailedPreconditionError(FormatText(
        "cannot remove node {}: it is the last member; add another node first", FormatId(id)));
  }
  state.mutable_desired_members()->erase(FindDesiredPosition(state, id));
  RemoveIfUnused(state, id);
  return absl::OkStatus();
}

absl::Status RequestWeightChange(State& state, NodeId id, double weight) {
  if (absl::Status status = ValidateWeight(weight); !status.ok()) return status;
  if (!IsDesiredMember(state, id)) return MakeNodeLeavingError(id);
  FindDesiredPosition(state, id)->set_weight(weight);
  return absl::OkStatus();
}

absl::Status RequestRebuild(State& state, NodeId id, uint64_t generation) {
  if (!IsDesiredMember(state, id)) return MakeNodeLeavingError(id);
  FindDesiredPosition(state, id)->set_generation(generation);
  return absl::OkStatus();
}

void BeginStreaming(State& state, pb::Layout next) {
  *state.mutable_next() = std::move(next);
  state.set_phase(State::STREAMING);
  state.set_epoch(state.epoch() + 1);
}

void BeginJointQuorum(State& state) {
  state.set_phase(State::JOINT_QUORUM);
  state.set_epoch(state.epoch() + 1);
}

void FinishChange(State& state) {
  state.mutable_current()->Swap(state.mutable_next());
  EnterStablePhase(state);
  for (pb::Member& member : *state.mutable_desired_members()) {
    if (FindMember(state.current().members(), member.id())) member.clear_replaces();
  }
}

void AbortChange(State& state) {
  if (state.phase() != State::STABLE) EnterStablePhase(state);
}

void RaiseProtocol(State& state) {
  state.set_protocol(state.target_protocol());
  state.set_epoch(state.epoch() + 1);
}

void CancelChanges(State& state) {
  const Members old_desired_members = state.desired_members();
  Members new_desired_members;
  for (pb::Member member : state.current().members()) {
    if (absl::c_linear_search(state.lost(), member.id())) continue;
    // A node that has discarded its store still needs its rebuild.
    if (const pb::Member* latest = FindMember(old_desired_members, member.id())) {
      member.set_generation(latest->generation());
    }
    new_desired_members.Add(std::move(member));
  }
  // Every current member is lost, so there is no layout to revert to.
  if (new_desired_members.empty()) return;
  *state.mutable_desired_members() = std::move(new_desired_members);
  AbortChange(state);
  for (const pb::Member& member : old_desired_members) RemoveIfUnused(state, member.id());
}

absl::Status AcceptLoss(State& state, const std::vector<NodeId>& ids) {
  for (const NodeId id : ids) {
    if (absl::c_linear_search(state.lost(), id)) continue;
    if (absl::Status status = RequestRemoval(state, id); !status.ok()) return status;
    state.add_lost(id);
    MarkRemoved(state, id);
    EnterStablePhase(state);
  }
  return absl::OkStatus();
}

}  // namespace gyre::membership
