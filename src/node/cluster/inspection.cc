#include "src/node/cluster/inspection.h"

#include <set>

#include "absl/strings/ascii.h"
#include "runtime/format.h"

namespace gyre::node {

using membership::FormatId;

absl::StatusOr<NodeId> ResolveNode(const ClusterView& cluster, const std::string& name,
                                   NodeId excluded_id) {
  if (name.empty()) return absl::InvalidArgumentError("a node id or address is required");
  std::vector<NodeId> matches;
  std::vector<std::string> formatted_ids;
  for (const NodeId id : cluster.GetRing()->GetAllNodeIds()) {
    if (id != excluded_id && (FormatId(id).starts_with(absl::AsciiStrToLower(name)) ||
                              cluster.GetMessageSender().DescribeNode(id) == name)) {
      matches.push_back(id);
      formatted_ids.push_back(FormatId(id));
    }
  }
  if (matches.size() == 1) return matches[0];
  if (matches.empty()) {
    return absl::NotFoundError(
        FormatText("no node has the id or address {}; `gyre status` lists them", name));
  }
  return absl::InvalidArgumentError(FormatText(
      "{} matches several nodes; give one of these ids: {}", name, JoinText(formatted_ids, ", ")));
}

Task<absl::Status> CheckSafeToStop(ClusterView& cluster, NodeId node_id, RequestContext context) {
  const std::map<NodeId, pb::NodeStatus> node_statuses =
      co_await cluster.FetchNodeStatuses(cluster.GetRing()->GetAllNodeIds(), context);
  co_return CheckSafeToStop(cluster, node_id, [&](NodeId id) {
    return node_statuses.contains(id) && node_statuses.at(id).is_healthy() &&
           !node_statuses.at(id).is_disk_full();
  });
}

absl::Status CheckSafeToStop(const ClusterView& cluster, NodeId node_id,
                             absl::FunctionRef<bool(NodeId)> can_vote) {
  const membership::RingPtr& ring = cluster.GetRing();
  const auto is_remaining_voter = [&](NodeId id) { return id != node_id && can_vote(id); };

  std::vector<membership::QuorumGroup> groups;
  for (membership::RangeId range = 0; range < ring->GetRangeCount(); ++range) {
    if (ring->GetCurrentLayout().IsReplica(node_id, range))
      groups.push_back(ring->GetOldReplicas(range));
    if (ring->IsJointQuorum() && ring->GetNextLayout().IsReplica(node_id, range))
      groups.push_back(ring->GetNewReplicas(range));
  }
  if (ring->GetCurrentLayout().FindNodeIndex(node_id)) groups.push_back(ring->GetAcceptors({}));

  bool is_safe = true;
  std::set<std::string> unavailable_nodes;
  for (const membership::QuorumGroup& group : groups) {
    if (group.HasQuorum(is_remaining_voter)) continue;
    is_safe = false;
    for (const NodeId id : group.nodes) {
      if (id != node_id && !is_remaining_voter(id))
        unavailable_nodes.insert(cluster.GetMessageSender().DescribeNode(id));
    }
  }
  if (is_safe) return absl::OkStatus();
  return absl::FailedPreconditionError(
      unavailable_nodes.empty()
          ? "too few replicas hold the data to make a majority without it"
          : FormatText("there would be no majority, since these cannot vote now: {}",
                       JoinText(unavailable_nodes, ", ")));
}

}  // namespace gyre::node
