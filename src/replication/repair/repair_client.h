#pragma once

#include <ranges>
#include <string_view>
#include <utility>

#include "src/messaging/rpc_client.h"
#include "src/replication/coordinator/coordinator.h"

namespace gyre::replication {

// Sends the requests of repair and rebalancing to replicas, which may include this node. Each
// request fails after kRequestTimeout, and its sender retries. Confined to the node's first event
// loop.
class RepairClient {
 public:
  static constexpr Duration kRequestTimeout = 5s;

  RepairClient(QuorumClient& quorum_client, Coordinator& coordinator,
               messaging::RpcClient& rpc_client, messaging::HybridLogicalClock& clock)
      : quorum_client_(quorum_client),
        coordinator_(coordinator),
        rpc_client_(rpc_client),
        clock_(clock) {}

  // Returns this node's hybrid logical clock, which every reply has advanced.
  uint64_t GetClockTime() { return clock_.GetTime(quorum_client_.GetLoop()); }

  // These wait for the quorum of `group`, or for all of `nodes`, and fail if `epoch` ends.
  QuorumClient::QuorumAwaiter SendToGroup(const ReplicaRequest& request,
                                          const membership::QuorumGroup& group, uint64_t epoch,
                                          RequestContext context = {}) {
    return quorum_client_.SendToGroup(request, group, epoch,
                                      context.LimitDeadline(ComputeDeadline()));
  }
  QuorumClient::QuorumAwaiter SendToAll(const ReplicaRequest& request,
                                        const membership::ReplicaSet& nodes, uint64_t epoch,
                                        RequestContext context = {}) {
    return SendToGroup(request, {nodes, nodes.size()}, epoch, context);
  }

  Task<Result<ItemResult>> RunIdentityRound(std::string_view key, ConsistencyLevel level) {
    return coordinator_.GetProposer().RunIdentityRound(key, level, {ComputeDeadline()});
  }
  Task<absl::Status> FinishTransaction(std::string_view key, std::string record) {
    return coordinator_.GetIntentResolver().FinishAbandoned(key, std::move(record),
                                                            {ComputeDeadline()});
  }

  // Calls RepairScanHandler::HandleScan on `node`.
  Task<absl::StatusOr<pb::RepairScanResponse>> RequestScan(NodeId node,
                                                           const pb::RepairScanRequest& request,
                                                           RequestContext context = {}) {
    pb::RpcRequest rpc_request;
    *rpc_request.mutable_scan() = request;
    messaging::RpcClient::Result response =
        co_await rpc_client_.SendRequest(node, std::move(rpc_request), kRequestTimeout, context);
    if (!response.ok()) co_return response.status();
    co_return std::move(*response->mutable_scan());
  }

 private:
  Time ComputeDeadline() const { return quorum_client_.GetLoop().GetTime() + kRequestTimeout; }

  QuorumClient& quorum_client_;
  Coordinator& coordinator_;
  messaging::RpcClient& rpc_client_;
  messaging::HybridLogicalClock& clock_;
};

// Returns each nodes[i] for which bit i of `mask` is set.
inline membership::ReplicaSet SelectNodes(const membership::ReplicaSet& nodes, uint16_t mask) {
  membership::ReplicaSet selected;
  for (const auto [index, id] : std::views::enumerate(nodes)) {
    if ((mask >> index & 1) != 0) selected.push_back(id);
  }
  return selected;
}

}  // namespace gyre::replication
