#include "src/service/admin/reports.h"

#include <algorithm>

#include "runtime/format.h"
#include "runtime/text.h"
#include "src/plan/explanations.h"
#include "storage/item_key.h"

namespace gyre::service {
namespace {

using membership::FindMember;
using membership::Liveness;
using membership::RangeId;
using membership::Ring;
using node::ClusterView;
using node::NodeId;

// TTL expiry tolerates one second of skew, and node statuses are sampled up to one second apart.
constexpr Duration kClockSkewMax = 2s;

std::string GetNodeName(const ClusterView& cluster, NodeId id) {
  return cluster.GetMessageSender().DescribeNode(id);
}

size_t CountRanges(const Ring& ring, const auto& predicate) {
  size_t count = 0;
  for (RangeId range = 0; range < ring.GetRangeCount(); ++range) count += predicate(range) ? 1 : 0;
  return count;
}

v1::Node DescribeNodeWithLoad(const ClusterView& cluster, NodeId id,
                              const NodeStatusMap& node_statuses) {
  v1::Node node = DescribeNode(cluster, id);
  if (!node_statuses.contains(id)) return node;
  const pb::NodeStatus& node_status = node_statuses.at(id);
  node.set_reported(true);
  node.set_version(node_status.version());
  node.set_uptime_seconds(node_status.uptime_micros() / 1e6);
  node.set_keys(node_status.key_count());
  node.set_tombstones(node_status.tombstone_count());
  node.set_bytes(node_status.bytes());
  node.set_requests_per_second(node_status.load().request_rate());
  node.set_errors_per_second(node_status.load().error_rate());
  node.set_replica_requests_per_second(node_status.load().replica_request_rate());
  node.set_p50_seconds(node_status.load().p50_micros() / 1e6);
  node.set_p99_seconds(node_status.load().p99_micros() / 1e6);
  return node;
}

void AddTransfers(const ClusterView& cluster, const NodeStatusMap& node_statuses,
                  v1::Rebalance& rebalance) {
  const Ring& ring = *cluster.GetRing();
  for (const NodeId id : ListNodesByAddress(cluster)) {
    const size_t range_count = CountRanges(ring, [&](RangeId range) {
      return ring.IsJointQuorum()
                 ? ring.GetNextLayout().IsReplica(id, range) && ring.IsRangeChanging(range)
                 : ring.IsPendingReplica(id, range);
    });
    if (range_count == 0) continue;
    v1::Transfer& transfer = *rebalance.add_transfers();
    transfer.set_node_id(membership::FormatId(id));
    transfer.set_address(GetNodeName(cluster, id));
    transfer.set_ranges_total(range_count);
    const auto node_status = node_statuses.find(id);
    if (node_status == node_statuses.end()) {
      transfer.set_problem("it does not answer");
    } else if (const pb::RebalanceProgress& progress = node_status->second.progress();
               progress.epoch() == ring.GetEpoch()) {
      transfer.set_ranges_done(progress.is_done() ? range_count : progress.done_range_count());
      transfer.set_bytes(progress.bytes());
      transfer.set_problem(EscapeForTerminal(progress.error()));
      transfer.set_stalled_seconds(progress.stalled_micros() / 1e6);
    }
  }
}

v1::Rebalance DescribeRebalance(const ClusterView& cluster, const NodeStatusMap& node_statuses) {
  const Ring& ring = *cluster.GetRing();
  const pb::ClusterState& state = ring.GetState();
  const membership::Members& next = ring.GetNextLayout().GetProto().members();
  v1::Rebalance rebalance;
  rebalance.set_throttle(state.transfer_bytes_per_second());
  for (std::string& change : DescribeChanges(cluster, state.current().members(), next)) {
    rebalance.add_running(std::move(change));
  }
  for (std::string& change : DescribeChanges(cluster, next, state.desired_members())) {
    rebalance.add_queued(std::move(change));
  }
  for (const auto& [id, peer] : cluster.GetPeers()) {
    const bool is_join_pending =
        ring.FindLatestMember(id) == nullptr && !ring.IsRemoved(id) && !cluster.IsDead(id);
    if (is_join_pending) rebalance.add_queued("add " + GetNodeName(cluster, id));
  }
  if (ring.FindLatestMember(cluster.GetLocalInstance().id()) == nullptr &&
      !ring.IsRemoved(cluster.GetLocalInstance().id())) {
    rebalance.add_queued("add " + cluster.GetLocalInstance().address());
  }
  if (!ring.IsStable()) AddTransfers(cluster, node_statuses, rebalance);

  const bool is_cleaning = std::ranges::any_of(node_statuses, [&](const auto& entry) {
    const pb::RebalanceProgress& progress = entry.second.progress();
    return entry.second.is_healthy() &&
           !(progress.epoch() == ring.GetEpoch() && progress.is_done());
  });
  rebalance.set_phase(ring.IsStreaming()                   ? "copying"
                      : ring.IsJointQuorum()               ? "catching up"
                      : !rebalance.queued().empty()        ? "queued"
                      : is_cleaning && ring.GetEpoch() > 1 ? "cleaning"
                                                           : "idle");
  return rebalance;
}

// Describes how to restore service if the nodes that cannot vote never recover.
std::string DescribeRecoverySteps(const ClusterView& cluster, const NodeStatusMap& node_statuses) {
  std::vector<std::string> dead_nodes;
  std::vector<std::string> rebuilding_nodes;
  for (const NodeId id : cluster.GetRing()->GetAcceptors({}).nodes) {
    if (cluster.IsDead(id)) dead_nodes.push_back(membership::FormatId(id));
    if (node_statuses.contains(id) && node_statuses.at(id).is_rebuilding())
      rebuilding_nodes.push_back(GetNodeName(cluster, id));
  }
  if (!dead_nodes.empty()) {
    return FormatText(
        ". Bring nodes back; if they are gone for good or were rolled back, run `gyre node remove "
        "{} --accept-loss`",
        JoinText(dead_nodes, " "));
  }
  if (rebuilding_nodes.empty()) return "";
  return FormatText(
      ". Too many have lost their data to be rebuilt: stop {0} for good, and run `gyre node remove "
      "{0} --accept-loss`",
      rebuilding_nodes.front());
}

void AddAvailabilityWarnings(const ClusterView& cluster, const NodeStatusMap& node_statuses,
                             v1::GetStatusResponse& status) {
  const Ring& ring = *cluster.GetRing();
  const auto can_vote = [&](NodeId id) {
    const auto node_status = node_statuses.find(id);
    if (node_status == node_statuses.end()) return !cluster.IsDead(id);
    return node_status->second.is_healthy() || node_status->second.is_restoring();
  };
  const size_t unavailable_count = CountRangesWithoutMajority(ring, can_vote);
  if (unavailable_count > 0) {
    status.add_warnings(FormatText("{} of {} ranges have no working majority{}", unavailable_count,
                                   ring.GetRangeCount(),
                                   DescribeRecoverySteps(cluster, node_statuses)));
  }
  if (!ring.GetAcceptors({}).HasQuorum([&](NodeId id) { return !cluster.IsDead(id); })) {
    status.add_warnings("a majority of the nodes is down, so the ring cannot change");
  }
}

void AddClockWarnings(const ClusterView& cluster, const NodeStatusMap& node_statuses,
                      v1::GetStatusResponse& status) {
  std::vector<std::pair<Duration, NodeId>> clocks;
  for (const auto& [id, node_status] : node_statuses) {
    if (node_status.wall_clock() != 0) clocks.emplace_back(Duration(node_status.wall_clock()), id);
  }
  if (clocks.empty()) return;
  std::ranges::sort(clocks);
  const auto [median, reference_id] = clocks[(clocks.size() - 1) / 2];
  for (const auto& [time, id] : clocks) {
    const Duration skew = std::chrono::abs(time - median);
    if (skew <= kClockSkewMax) continue;
    status.add_warnings(FormatText("clock skew: {} is {} s {} {}", GetNodeName(cluster, id),
                                   std::chrono::round<std::chrono::seconds>(skew).count(),
                                   time > median ? "ahead of" : "behind",
                                   GetNodeName(cluster, reference_id)));
  }
}

void AddWarnings(const ClusterView& cluster, const NodeStatusMap& node_statuses,
                 v1::GetStatusResponse& status) {
  const Ring& ring = *cluster.GetRing();
  const auto get_name = [&](NodeId id) { return GetNodeName(cluster, id); };
  for (std::string& reason :
       plan::ExplainImbalance(ring.GetCurrentLayout(), ring.GetState().replica_count(), get_name)) {
    status.add_warnings(std::move(reason));
  }
  AddAvailabilityWarnings(cluster, node_statuses, status);
  AddClockWarnings(cluster, node_statuses, status);

  std::map<NodeId, uint32_t> lagging_range_counts;
  for (const auto& [id, node_status] : node_statuses) {
    if (!node_status.disk_error().empty()) {
      // The error may contain a path, and a client cannot parse a string that is not UTF-8.
      status.add_warnings(FormatText("{}: {}", GetNodeName(cluster, id),
                                     EscapeForTerminal(node_status.disk_error())));
    }
    if (node_status.is_disk_full()) {
      status.add_warnings(
          FormatText("{}: disk full, so it serves only reads and deletions. Delete items, drop a "
                     "keyspace, or add disk space",
                     GetNodeName(cluster, id)));
    }
    for (const pb::NodeStatus::ReplicaLag& entry : node_status.replica_lags())
      lagging_range_counts[entry.id()] += entry.range_count();
  }
  for (const auto& [id, range_count] : lagging_range_counts) {
    if (ring.IsRemoved(id)) continue;
    status.add_warnings(
        FormatText("{} may be behind on {} ranges, and holds up the purging of their tombstones",
                   GetNodeName(cluster, id), range_count));
  }
  for (const v1::Transfer& transfer : status.rebalance().transfers()) {
    if (transfer.problem().empty()) continue;
    status.add_warnings(
        FormatText("the rebalance waits for {}: {}", transfer.address(), transfer.problem()));
  }
}

}  // namespace

std::vector<NodeId> ListNodesByAddress(const ClusterView& cluster) {
  std::vector<NodeId> ids = cluster.GetRing()->GetAllNodeIds();
  std::ranges::stable_sort(ids, {}, [&](NodeId id) { return GetNodeName(cluster, id); });
  return ids;
}

size_t CountRangesWithoutMajority(const Ring& ring, absl::FunctionRef<bool(NodeId)> can_vote) {
  // Fast path: if every node of a stable ring can vote, no range needs to be checked.
  if (ring.IsStable() && std::ranges::all_of(ring.GetCurrentLayout().GetNodeIds(), can_vote))
    return 0;
  return CountRanges(
      ring, [&](RangeId range) { return !ring.GetOldReplicas(range).HasQuorum(can_vote); });
}

v1::Node DescribeNode(const ClusterView& cluster, NodeId id) {
  const Ring& ring = *cluster.GetRing();
  const Liveness liveness = cluster.GetLiveness(id);
  v1::Node node;
  node.set_id(membership::FormatId(id));
  if (const pb::NodeInstance* instance = cluster.GetMessageSender().FindInstance(id)) {
    node.set_address(instance->address());
    node.set_protocol(instance->protocol());
  }
  node.set_state(liveness == Liveness::kAlive     ? "alive"
                 : liveness == Liveness::kSuspect ? "suspect"
                                                  : "dead");
  if (const pb::Member* member = ring.FindLatestMember(id)) {
    node.set_zone(member->zone());
    node.set_weight(member->weight());
  }
  node.set_role(FindMember(ring.GetState().desired_members(), id) == nullptr ? "leaving"
                : ring.GetCurrentLayout().FindNodeIndex(id)                  ? "member"
                                                                             : "joining");
  node.set_share(ring.GetCurrentLayout().GetShare(id));
  node.set_fair_share(ring.GetNextLayout().GetFairShare(id));
  return node;
}

std::vector<std::string> DescribeChanges(const ClusterView& cluster,
                                         const membership::Members& old_members,
                                         const membership::Members& new_members) {
  std::vector<std::string> changes;
  for (const pb::Member& new_member : new_members) {
    const pb::Member* old_member = FindMember(old_members, new_member.id());
    const std::string node_name = GetNodeName(cluster, new_member.id());
    if (old_member == nullptr) {
      changes.push_back("add " + node_name);
      continue;
    }
    if (old_member->weight() != new_member.weight()) {
      changes.push_back(
          FormatText("set the weight of {} to {}", node_name, FormatNumber(new_member.weight())));
    }
    if (old_member->generation() != new_member.generation())
      changes.push_back("rebuild " + node_name);
  }
  for (const pb::Member& old_member : old_members) {
    if (FindMember(new_members, old_member.id()) == nullptr)
      changes.push_back("remove " + GetNodeName(cluster, old_member.id()));
  }
  return changes;
}

v1::GetStatusResponse DescribeStatus(const ClusterView& cluster,
                                     const NodeStatusMap& node_statuses) {
  const Ring& ring = *cluster.GetRing();
  v1::GetStatusResponse status;
  status.set_cluster_id(membership::FormatId(cluster.GetClusterId()));
  status.set_epoch(ring.GetEpoch());
  status.set_protocol(ring.GetProtocol());
  status.set_target_protocol(ring.GetTargetProtocol());
  status.set_replicas(ring.GetState().replica_count());
  status.set_ranges(ring.GetRangeCount());
  for (const NodeId id : ListNodesByAddress(cluster)) {
    *status.add_nodes() = DescribeNodeWithLoad(cluster, id, node_statuses);
  }
  *status.mutable_rebalance() = DescribeRebalance(cluster, node_statuses);
  status.set_moving(status.rebalance().phase() != "idle");
  AddWarnings(cluster, node_statuses, status);
  return status;
}

v1::GetRingResponse DescribeRing(const ClusterView& cluster, const NodeStatusMap& node_statuses) {
  const Ring& ring = *cluster.GetRing();
  v1::GetRingResponse response;
  response.set_epoch(ring.GetEpoch());
  response.set_ranges(ring.GetRangeCount());
  response.set_copies(ring.GetCurrentLayout().GetEffectiveReplicaCount());
  std::vector<NodeId> ids = ListNodesByAddress(cluster);
  std::ranges::copy_if(ring.GetCurrentLayout().GetNodeIds(), std::back_inserter(ids),
                       [&](NodeId id) { return ring.IsLost(id); });
  std::map<NodeId, uint32_t> node_indexes;
  for (const NodeId id : ids) {
    node_indexes[id] = response.nodes_size();
    *response.add_nodes() = DescribeNodeWithLoad(cluster, id, node_statuses);
  }
  for (RangeId range = 0; range < ring.GetRangeCount(); ++range) {
    for (const NodeId id : ring.GetCurrentLayout().GetReplicas(range))
      response.add_replicas(node_indexes[id]);
  }
  return response;
}

v1::LocateResponse DescribeLocation(const ClusterView& cluster, const std::string& key) {
  const Ring& ring = *cluster.GetRing();
  v1::LocateResponse response;
  response.set_token(storage::ComputeToken(key));
  const RangeId range = ring.GetRangeId(response.token());
  response.set_range(range);
  for (const NodeId id : ring.GetCurrentLayout().GetReplicas(range)) {
    *response.add_replicas() = DescribeNode(cluster, id);
  }
  for (const NodeId id : ring.GetNextLayout().GetReplicas(range)) {
    if (ring.IsPendingReplica(id, range)) *response.add_incoming() = DescribeNode(cluster, id);
  }
  return response;
}

}  // namespace gyre::service
