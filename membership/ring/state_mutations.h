#pragma once

// Transitions of the cluster state, as pure functions that MetadataConsensus commits. The
// membership requests, AbortChange, CancelChanges and AcceptLoss are idempotent. BeginStreaming,
// BeginJointQuorum and FinishChange are not: the caller must check the phase and epoch first.

#include <cstdint>
#include <vector>

#include "membership/ring/ring.h"

namespace gyre::membership {

inline constexpr uint64_t kDefaultTransferBytesPerSecond = uint64_t{64} << 20;

pb::ClusterState MakeInitialState(uint64_t cluster_id, pb::Layout layout, uint32_t replica_count);

// Membership requests. They modify only the desired members, and so never interrupt a running
// change.

// Also requests the removal of node `member.replaces()`.
absl::Status RequestJoin(pb::ClusterState& state, const pb::Member& member);
absl::Status RequestRemoval(pb::ClusterState& state, NodeId id);
absl::Status RequestWeightChange(pb::ClusterState& state, NodeId id, double weight);
absl::Status RequestRebuild(pb::ClusterState& state, NodeId id, uint64_t generation);

// The phase transitions of a ring change. Each starts a new epoch.

void BeginStreaming(pb::ClusterState& state, pb::Layout next);
void BeginJointQuorum(pb::ClusterState& state);
void FinishChange(pb::ClusterState& state);
// Reverts to the current layout. `desired_members` is unchanged, so the requests remain pending.
void AbortChange(pb::ClusterState& state);

// Starts a new epoch under the target protocol. The ring must be stable.
void RaiseProtocol(pb::ClusterState& state);

// Aborts the running change and discards pending requests. Joining nodes are marked removed, so
// that they cannot request to join again.
void CancelChanges(pb::ClusterState& state);
// Removes the nodes `ids` immediately, losing any write that only they store.
absl::Status AcceptLoss(pb::ClusterState& state, const std::vector<NodeId>& ids);

}  // namespace gyre::membership
