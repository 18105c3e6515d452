#include "src/node/cluster/seed_discovery.h"

#include <algorithm>

#include "membership/planner/planner.h"
#include "membership/ring/state_mutations.h"
#include "runtime/blocking.h"
#include "runtime/format.h"
#include "runtime/log.h"

namespace gyre::node {
namespace {

constexpr Duration kHandshakeTimeout = 1s;
constexpr Duration kIsolatedRetryInterval = 200ms;
constexpr Duration kDiscoveryInterval = 1s;
constexpr Duration kExistingClusterPeerTtl = 10s;

absl::Status MakeNotReadyError(const std::string& reason) {
  return absl::FailedPreconditionError(reason);
}

absl::Status CheckNoneHasCluster(
    const std::vector<absl::StatusOr<pb::HandshakeResponse>>& handshake_results) {
  for (const absl::StatusOr<pb::HandshakeResponse>& handshake_response : handshake_results) {
    if (!handshake_response.ok())
      return MakeNotReadyError(GetStatusMessage(handshake_response.status()));
    if (handshake_response->cluster_id() != 0) {
      return MakeNotReadyError(FormatText("{} already belongs to cluster {}",
                                          handshake_response->instance().address(),
                                          membership::FormatId(handshake_response->cluster_id())));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<pb::NodeInstance> MakeSeedInstances(const NodeOptions& options) {
  std::vector<pb::NodeInstance> seeds(options.seeds.size());
  for (size_t i = 0; i < seeds.size(); ++i) seeds[i].set_address(options.seeds[i]);
  return seeds;
}

SeedDiscovery::SeedDiscovery(ClusterView& cluster, const NodeOptions& options, uint64_t generation)
    : cluster_(cluster), options_(options), generation_(generation) {
  if (!options.seeds.empty()) tasks_.Spawn(RunDiscoveryLoop());
}

pb::Member SeedDiscovery::BuildLocalMember() const {
  pb::Member member;
  member.set_id(cluster_.GetLocalInstance().id());
  member.set_zone(options_.zone.value_or(""));
  member.set_weight(options_.weight.value_or(1));
  member.set_generation(generation_);
  return member;
}

pb::HandshakeResponse SeedDiscovery::HandleHandshake(const pb::Envelope& envelope,
                                                     bool is_sender_accepted) {
  if (is_sender_accepted && envelope.from().id() != cluster_.GetLocalInstance().id()) {
    cluster_.GetGossip().HandleMessage(envelope.from(), envelope.rpc_request().handshake());
  }
  if (cluster_.GetClusterId() == 0 && envelope.cluster_id() != 0) {
    existing_cluster_peer_ = envelope.from().address();
    existing_cluster_peer_expiry_ = cluster_.GetLoop().GetTime() + kExistingClusterPeerTtl;
  }
  pb::HandshakeResponse handshake_response;
  handshake_response.set_cluster_id(cluster_.GetClusterId());
  *handshake_response.mutable_instance() = cluster_.GetLocalInstance();
  *handshake_response.mutable_member() = BuildLocalMember();
  const bool is_removed =
      cluster_.GetRing() != nullptr && cluster_.GetRing()->IsRemoved(envelope.from().id());
  if (is_sender_accepted || is_removed)
    *handshake_response.mutable_gossip() = cluster_.GetGossip().MakeSnapshot();
  return handshake_response;
}

Task<> SeedDiscovery::RunDiscoveryLoop() {
  Loop& loop = cluster_.GetLoop();
  std::string last_logged_reason;
  while (true) {
    std::vector<pb::NodeInstance> seeds = MakeSeedInstances(options_);
    if (cluster_.GetRing() == nullptr) {
      const HandshakeResults handshake_results = co_await SendHandshakes(std::move(seeds));
      const absl::Status status = CheckNoneHasCluster(handshake_results);
      const std::string reason = status.ok()
                                     ? "no discovered node has a cluster; `gyre init` creates one"
                                     : GetStatusMessage(status);
      const bool has_found_cluster = std::ranges::any_of(handshake_results, [](const auto& result) {
        return result.ok() && result->cluster_id() != 0;
      });
      if (cluster_.GetRing() == nullptr && !has_found_cluster &&
          std::exchange(last_logged_reason, reason) != reason) {
        LogInfo("not in a cluster yet: {}", reason);
      }
    } else if (HasUnreachableMember()) {
      // A node without gossip peers contacts all seeds at once. Otherwise one random seed suffices.
      if (!cluster_.GetPeers().empty()) seeds = {seeds[loop.GenerateRandom() % seeds.size()]};
      co_await SendHandshakes(std::move(seeds));
    }
    if (cluster_.GetRing() == nullptr) {
      co_await cluster_.GetRingChangedCondition().WaitFor(kIsolatedRetryInterval);
    } else {
      co_await Sleep(loop, cluster_.GetPeers().empty() ? kIsolatedRetryInterval
                                                       : loop.ApplyJitter(kDiscoveryInterval));
    }
  }
}

Task<> SeedDiscovery::DiscoverMembers() {
  std::vector<pb::NodeInstance> known_members;
  for (const NodeId id : cluster_.GetRing()->GetAllNodeIds()) {
    if (const pb::NodeInstance* instance = cluster_.GetMessageSender().FindInstance(id))
      known_members.push_back(*instance);
  }
  co_await SendHandshakes(std::move(known_members));
}

Task<SeedDiscovery::HandshakeResults> SeedDiscovery::SendHandshakes(
    std::vector<pb::NodeInstance> nodes, RequestContext context) {
  std::vector<Task<absl::StatusOr<pb::HandshakeResponse>>> handshakes;
  handshakes.reserve(nodes.size());
  for (pb::NodeInstance& node : nodes)
    handshakes.push_back(SendHandshake(std::move(node), context));
  co_return co_await WhenAll(handshakes);
}

Task<absl::StatusOr<pb::HandshakeResponse>> SeedDiscovery::SendHandshake(pb::NodeInstance node,
                                                                         RequestContext context) {
  pb::RpcRequest request;
  *request.mutable_handshake() = cluster_.GetGossip().MakeSnapshot();
  const messaging::RpcClient::Result response = co_await cluster_.GetRpcClient().SendRequest(
      node, std::move(request), kHandshakeTimeout, context);
  if (!response.ok()) co_return response.status();
  const pb::HandshakeResponse& handshake_response = response->handshake();
  if (cluster_.GetClusterId() == 0 && handshake_response.cluster_id() != 0) {
    cluster_.AllowCluster(handshake_response.cluster_id());
  }
  if (handshake_response.cluster_id() == cluster_.GetClusterId() &&
      handshake_response.has_gossip() &&
      handshake_response.instance().id() != cluster_.GetLocalInstance().id()) {
    cluster_.GetGossip().HandleMessage(handshake_response.instance(), handshake_response.gossip());
  }
  co_return handshake_response;
}

bool SeedDiscovery::HasUnreachableMember() const {
  return std::ranges::any_of(cluster_.GetRing()->GetAllNodeIds(), [&](NodeId id) {
    return cluster_.GetLiveness(id) != membership::Liveness::kAlive;
  });
}

Task<absl::Status> SeedDiscovery::BootstrapCluster(uint32_t node_count_min, uint32_t replica_count,
                                                   uint32_t range_count, RequestContext context) {
  Loop& loop = cluster_.GetLoop();
  HandshakeResults handshake_results =
      co_await SendHandshakes(MakeSeedInstances(options_), context);
  absl::Status status = CheckNoneHasCluster(handshake_results);
  if (status.ok()) {
    std::vector<pb::NodeInstance> discovered_nodes{cluster_.GetLocalInstance()};
    for (const auto& [id, peer] : cluster_.GetPeers()) {
      if (!cluster_.IsDead(id)) discovered_nodes.push_back(peer.instance);
    }
    handshake_results = co_await SendHandshakes(std::move(discovered_nodes), context);
    status = CheckNoneHasCluster(handshake_results);
  }
  if (cluster_.GetRing() != nullptr) co_return absl::OkStatus();
  if (!status.ok()) co_return status;
  if (loop.GetTime() < existing_cluster_peer_expiry_) {
    co_return MakeNotReadyError(FormatText(
        "{0} has this node in its --join list and already belongs to a cluster; to join that, "
        "restart this node with --join {0}",
        existing_cluster_peer_));
  }
  if (handshake_results.size() < node_count_min) {
    co_return MakeNotReadyError(FormatText("{} of {} nodes have found each other",
                                           handshake_results.size(), node_count_min));
  }

  std::vector<pb::Member> members;
  for (const absl::StatusOr<pb::HandshakeResponse>& handshake_response : handshake_results)
    members.push_back(handshake_response->member());
  std::ranges::sort(members, {}, &pb::Member::id);
  pb::Layout layout = co_await RunBlocking(loop, WorkClass::kPlanning, [&] {
    return membership::PlanInitialLayout(members, replica_count, range_count);
  });

  pb::ClusterState state =
      membership::MakeInitialState(loop.GenerateRandom() | 1, std::move(layout), replica_count);
  uint32_t protocol = messaging::kProtocolVersion;
  for (const absl::StatusOr<pb::HandshakeResponse>& handshake_response : handshake_results)
    protocol = std::min(protocol, handshake_response->instance().protocol());
  if (protocol >= kRequestIdProtocol) {
    state.set_protocol(protocol);
    state.set_target_protocol(protocol);
  }
  status = co_await cluster_.GetConsensus().BootstrapCluster(std::move(state), context);
  co_return cluster_.GetRing() != nullptr ? absl::OkStatus()
                                          : MakeNotReadyError(GetStatusMessage(status));
}

}  // namespace gyre::node
