#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "membership/ring/layout.h"
#include "src/api/limits.h"

namespace gyre::membership {

// Returns null if `id` is absent. `members` must be sorted by id.
const pb::Member* FindMember(const Members& members, NodeId id);
// Returns true if `layout` contains node `id` with store generation `generation`.
bool HasMember(const Layout& layout, NodeId id, uint64_t generation);

// A set of nodes, and the number of them that form a quorum.
struct QuorumGroup {
  ReplicaSet nodes;
  size_t quorum_size = 0;

  // Returns true if the nodes for which `is_available(id)` is true form a quorum.
  bool HasQuorum(const auto& is_available) const {
    return static_cast<size_t>(std::ranges::count_if(nodes, is_available)) >= quorum_size;
  }
};

// One version of the cluster state, validated and indexed for look-ups. Immutable, so all loops
// share it.
class Ring {
 public:
  // Returns INVALID_ARGUMENT if the state is malformed.
  static absl::StatusOr<std::shared_ptr<const Ring>> Create(pb::ClusterState state);

  const pb::ClusterState& GetState() const { return state_; }
  uint64_t GetVersion() const { return state_.version(); }
  uint64_t GetEpoch() const { return state_.epoch(); }
  bool IsStable() const { return state_.phase() == pb::ClusterState::STABLE; }
  bool IsStreaming() const { return state_.phase() == pb::ClusterState::STREAMING; }
  bool IsJointQuorum() const { return state_.phase() == pb::ClusterState::JOINT_QUORUM; }
  // The protocol that the cluster uses, and the one that an operator has requested.
  uint32_t GetProtocol() const { return std::max(state_.protocol(), 1U); }
  uint32_t GetTargetProtocol() const { return std::max(state_.target_protocol(), 1U); }
  bool HasRequestLogs() const { return state_.protocol() >= kRequestIdProtocol; }
  // Returns true if `desired_members` differs from the members of GetNextLayout().
  bool HasPendingChanges() const;

  const Layout& GetCurrentLayout() const { return current_; }
  // The target layout of the running change. Equal to GetCurrentLayout() if IsStable().
  const Layout& GetNextLayout() const { return next_ ? *next_ : current_; }
  uint32_t GetRangeCount() const { return current_.GetRangeCount(); }
  RangeId GetRangeId(uint64_t token) const { return current_.GetRangeId(token); }
  bool HasMatchingRange(const auto& predicate) const {
    for (RangeId range = 0; range < GetRangeCount(); ++range) {
      if (predicate(range)) return true;
    }
    return false;
  }

  // Returns the replicas in the current layout that still have their data, owner first. Replicas
  // being rebuilt count toward the quorum size, because they may have acknowledged writes. If the
  // quorum would be unreachable, each lost replica lowers its size by one: the operator has
  // accepted the loss of data that only that replica stored.
  QuorumGroup GetOldReplicas(RangeId range) const;
  // Returns the old replicas other than `id`, with a quorum size that intersects every quorum.
  QuorumGroup GetRestoreSources(NodeId id, RangeId range) const;
  QuorumGroup GetNewReplicas(RangeId range) const;
  // Returns the Paxos acceptors for the next version: the members of the current layout that are
  // neither lost nor in `excluded_nodes`.
  QuorumGroup GetAcceptors(const std::vector<NodeId>& excluded_nodes) const;
  // Returns true if node `id` must stream `range` in the running change.
  bool IsPendingReplica(NodeId id, RangeId range) const;
  // Returns true if the running change alters the replicas of `range`, or rebuilds one of them.
  bool IsRangeChanging(RangeId range) const;

  // Returns the sorted ids of all nodes that are in a layout or waiting to join, except lost nodes.
  std::vector<NodeId> GetAllNodeIds() const;
  // Searches `desired_members`, then the next layout, then the current one. Returns null if `id` is
  // unknown.
  const pb::Member* FindLatestMember(NodeId id) const;
  bool IsRemoved(NodeId id) const;
  bool IsLost(NodeId id) const;
  bool IsKeyspaceDropped(uint32_t keyspace_id) const;

 private:
  Ring(pb::ClusterState state, Layout current, std::optional<Layout> next);

  bool IsRebuilding(NodeId id) const;
  QuorumGroup MakeOldGroup(RangeId range, size_t quorum_size, NodeId excluded) const;

  const pb::ClusterState state_;
  const Layout current_;
  const std::optional<Layout> next_;
  std::vector<NodeId> rebuilding_nodes_;
};

using RingPtr = std::shared_ptr<const Ring>;

}  // namespace gyre::membership
