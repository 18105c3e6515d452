#include "runtime/format.h"
#include "src/service/admin/admin_handlers.h"

namespace gyre::service {

Task<absl::Status> HandleRequest(node::ClusterAdmin& admin,
                                 const v1::FinalizeUpgradeRequest& /*request*/,
                                 v1::FinalizeUpgradeResponse& response) {
  const node::ClusterView& cluster = admin.GetView();
  const uint32_t protocol = cluster.GetLocalInstance().protocol();
  response.set_target_protocol(protocol);
  const std::map<node::NodeId, pb::NodeStatus> node_statuses =
      co_await admin.FetchNodeStatuses(cluster.GetRing()->GetAllNodeIds());
  const auto mutation = [&](pb::ClusterState& state) {
    if (state.target_protocol() >= protocol) return absl::OkStatus();
    // The mutation runs on the view's ring, which may have gained a node during the poll.
    for (const node::NodeId id : cluster.GetRing()->GetAllNodeIds()) {
      const auto node_status = node_statuses.find(id);
      if (node_status != node_statuses.end() && node_status->second.protocol() >= protocol)
        continue;
      return absl::FailedPreconditionError(
          FormatText("cannot finalize the upgrade to protocol {}: {} {}", protocol,
                     cluster.GetMessageSender().DescribeNode(id),
                     node_status == node_statuses.end() ? "does not answer; start it or remove it"
                                                        : "runs an older version; upgrade it"));
    }
    state.set_target_protocol(protocol);
    return absl::OkStatus();
  };
  co_return co_await admin.ProposeChange(mutation);
}

}  // namespace gyre::service
