// `gyre upgrade`.

#include <algorithm>
#include <ranges>

#include "runtime/format.h"
#include "src/cli/commands/admin_command.h"
#include "src/cli/commands/commands.h"
#include "src/cli/output/interrupt.h"
#include "src/cli/output/output.h"

namespace gyre::cli {
namespace {

std::string DescribeNextStep(const v1::GetStatusResponse& status) {
  if (status.protocol() == 0)
    return "The node that answered has an older version. Upgrade each node in turn.";
  const auto [oldest, newest] =
      std::ranges::minmax(status.nodes() | std::views::transform(&v1::Node::protocol));
  if (status.protocol() < status.target_protocol())
    return "The upgrade is being finalized, which needs every node to be running the new version.";
  if (status.protocol() >= newest) return "No upgrade is in progress.";
  return oldest < newest ? "Upgrade the remaining nodes, and then run `gyre upgrade finalize`."
                         : "Every node is upgraded, and can still be downgraded. `gyre upgrade "
                           "finalize` ends that, and enables the new protocol.";
}

void PrintUpgradeStatus(const v1::GetStatusResponse& status) {
  PrintLine(FormatText("Cluster {} uses protocol {}.", status.cluster_id(),
                       std::max(status.protocol(), 1U)));
  PrintLine();
  TextTable table({"NODE", "ADDRESS", "STATE", "VERSION", ">PROTOCOL", ">UPTIME"});
  for (const v1::Node& node : status.nodes()) {
    table.AddRow({node.id(), node.address(), node.state(),
                  status.protocol() == 0 ? "" : FormatNodeVersion(node),
                  node.protocol() == 0 ? "" : std::to_string(node.protocol()), FormatUptime(node)});
  }
  table.Print();
  PrintLine();
  PrintLine(DescribeNextStep(status));
}

absl::StatusOr<v1::GetStatusResponse> FinalizeAndWait(client::Admin& admin,
                                                      std::chrono::milliseconds timeout) {
  absl::StatusOr<v1::GetStatusResponse> initial_status = admin.GetStatus();
  if (!initial_status.ok()) return initial_status;
  if (initial_status->protocol() == 0)
    return absl::FailedPreconditionError(DescribeNextStep(*initial_status));
  const absl::StatusOr<v1::FinalizeUpgradeResponse> response = admin.FinalizeUpgrade();
  if (!response.ok()) return response.status();
  if (initial_status->target_protocol() < response->target_protocol()) RecordAppliedChange();
  InstallInterruptHandlers();
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  do {
    absl::StatusOr<v1::GetStatusResponse> status = admin.GetStatus();
    if (status.ok() && status->protocol() >= response->target_protocol()) return status;
  } while (std::chrono::steady_clock::now() < deadline && SleepUnlessInterrupted());
  return absl::DeadlineExceededError(
      "the upgrade is committed, but waits for a node or a rebalance; `gyre upgrade status` shows "
      "when it is complete");
}

}  // namespace

absl::Status RunUpgradeStatusCommand(const ConnectionOptions& connection_options) {
  return RunAdminCommand(connection_options, &client::Admin::GetStatus, PrintUpgradeStatus);
}

absl::Status RunUpgradeFinalizeCommand(const ConnectionOptions& connection_options) {
  return RunAdminCommand(
      connection_options,
      [&](client::Admin& admin) { return FinalizeAndWait(admin, connection_options.timeout); },
      PrintUpgradeStatus);
}

}  // namespace gyre::cli
