// The commands that inspect a cluster.

#include "runtime/format.h"
#include "src/cli/commands/admin_command.h"
#include "src/cli/commands/commands.h"
#include "src/cli/output/interrupt.h"
#include "src/cli/output/output.h"
#include "src/cli/output/progress.h"
#include "src/cli/output/units.h"

namespace gyre::cli {
namespace {

void PrintRebalance(const v1::GetStatusResponse& status) {
  const v1::Rebalance& rebalance = status.rebalance();
  PrintLine(FormatText("Rebalance: {}; throttle {}", rebalance.phase(),
                       FormatRate(rebalance.throttle())));
  for (const std::string& change : rebalance.running()) PrintLine("  Running: " + change);
  for (const std::string& change : rebalance.queued()) PrintLine("  Queued: " + change);
  if (rebalance.transfers().empty()) return;

  TextTable table({"NODE", "ADDRESS", ">RANGES", ">RECEIVED", "PROBLEM"});
  for (const v1::Transfer& transfer : rebalance.transfers()) {
    table.AddRow({transfer.node_id(), transfer.address(),
                  FormatText("{} of {}", FormatCount(transfer.ranges_done()),
                             FormatCount(transfer.ranges_total())),
                  FormatSize(transfer.bytes()),
                  transfer.problem().empty()
                      ? ""
                      : FormatText("{} (for {})", transfer.problem(),
                                   FormatSeconds(transfer.stalled_seconds()))});
  }
  PrintLine();
  table.Print();
}

void PrintStatus(const v1::GetStatusResponse& status) {
  PrintLine(FormatText("Cluster {}: {}, {}, {}, epoch {}", status.cluster_id(),
                       FormatCountWithNoun(status.nodes_size(), "node"),
                       FormatCountWithNoun(status.replicas(), "replica"),
                       FormatCountWithNoun(status.ranges(), "range"), status.epoch()));
  PrintLine();
  TextTable table({"NODE", "ADDRESS", "STATE", "ROLE", "ZONE", ">WEIGHT", ">SHARE", ">KEYS",
                   ">TOMBSTONES", ">SIZE", "VERSION", ">UPTIME"});
  for (const v1::Node& node : status.nodes()) {
    const auto if_reported = [&](const std::string& text) { return node.reported() ? text : ""; };
    table.AddRow(
        {node.id(), node.address(), node.state(), node.role(), node.zone(),
         FormatNumber(node.weight()), FormatPercent(node.share()),
         if_reported(FormatCount(node.keys())), if_reported(FormatCount(node.tombstones())),
         if_reported(FormatSize(node.bytes())), FormatNodeVersion(node), FormatUptime(node)});
  }
  table.Print();
  if (status.moving()) {
    PrintLine();
    PrintRebalance(status);
  }
  if (!status.warnings().empty()) PrintLine();
  for (const std::string& warning : status.warnings()) PrintLine("Warning: " + warning);
}

void PrintRing(const v1::GetRingResponse& ring) {
  std::vector<uint64_t> owned_range_counts(ring.nodes_size());
  std::vector<uint64_t> replica_counts(ring.nodes_size());
  for (int i = 0; i < ring.replicas_size(); ++i) {
    ++replica_counts.at(ring.replicas(i));
    if (i % ring.copies() == 0) ++owned_range_counts[ring.replicas(i)];
  }
  PrintLine(FormatText("Epoch {}: {}, each on {}", ring.epoch(),
                       FormatCountWithNoun(ring.ranges(), "range"),
                       FormatCountWithNoun(ring.copies(), "node")));
  PrintLine();
  TextTable table({"NODE", "ADDRESS", "ZONE", ">WEIGHT", ">OWNS", ">HOLDS", ">FAIR SHARE", ">SHARE",
                   ">KEYS", ">SIZE", ">REQUESTS/S"});
  const auto get_request_rate = [](const v1::Node& node) {
    return node.requests_per_second() + node.replica_requests_per_second();
  };
  // Formats the node's metric, and its percentage deviation from the node's fair share of the
  // total.
  const auto format_with_deviation = [&](const v1::Node& node, const auto& get_metric,
                                         const auto& format) {
    if (!node.reported()) return std::string();
    double total = 0;
    double fair_share_sum = 0;
    for (const v1::Node& other : ring.nodes()) {
      total += std::invoke(get_metric, other);
      fair_share_sum += other.reported() ? other.fair_share() : 0;
    }
    const double actual = std::invoke(get_metric, node);
    const double expected = total * node.fair_share() / fair_share_sum;
    return format(actual) +
           (expected > 0 ? FormatText(" ({:+.0f}%)", 100 * (actual / expected - 1)) : "");
  };
  for (int i = 0; i < ring.nodes_size(); ++i) {
    const v1::Node& node = ring.nodes(i);
    table.AddRow({node.id(), node.address(), node.zone(), FormatNumber(node.weight()),
                  FormatCount(owned_range_counts[i]), FormatCount(replica_counts[i]),
                  FormatPercent(node.fair_share()), FormatPercent(node.share()),
                  format_with_deviation(node, &v1::Node::keys, FormatCount),
                  format_with_deviation(node, &v1::Node::bytes, FormatSize),
                  format_with_deviation(node, get_request_rate, FormatCount)});
  }
  table.Print();
}

void PrintHotKeys(const v1::ListHotKeysResponse& response) {
  if (response.keys().empty()) return PrintLine("No key has been busy in the last few seconds.");
  TextTable table({">REQUESTS/S", ">OF ALL", "KEYSPACE", "REPLICAS", "KEY"});
  for (const auto& key : response.keys()) {
    table.AddRow({FormatCount(key.requests_per_second()),
                  FormatPercent(key.requests_per_second() / response.requests_per_second()),
                  key.keyspace(), JoinText(key.replicas(), ","), key.key()});
  }
  table.Print();
}

void PrintLocation(const v1::LocateResponse& location) {
  PrintLine(FormatText("Token {:016x}, range {}", location.token(), location.range()));
  PrintLine();
  TextTable table({"NODE", "ADDRESS", "STATE", "ZONE", "HOLDS IT AS"});
  const auto add_row = [&](const v1::Node& node, const char* role) {
    table.AddRow({node.id(), node.address(), node.state(), node.zone(), role});
  };
  for (int i = 0; i < location.replicas_size(); ++i) {
    add_row(location.replicas(i), i == 0 ? "owner" : "replica");
  }
  for (const v1::Node& node : location.incoming()) add_row(node, "incoming");
  table.Print();
}

// Aggregates all pages of a consistency check.
absl::StatusOr<v1::CheckResponse> CheckAllRanges(client::Admin& admin) {
  constexpr int kPrintedKeyCountMax = 20;
  InstallInterruptHandlers();
  ProgressReporter progress_reporter;
  v1::CheckRequest request;
  v1::CheckResponse total;
  while (!IsInterrupted()) {
    const auto page = admin.Check(request);
    if (!page.ok()) return page.status();
    total.set_ranges(page->ranges());
    total.set_next_range(page->next_range());
    total.set_differences(total.differences() + page->differences());
    for (const std::string& key : page->keys()) {
      if (total.keys_size() < kPrintedKeyCountMax) total.add_keys(key);
    }
    if (total.next_range() >= total.ranges()) return total;
    request.set_first_range(total.next_range());
    const double checked_range_count = total.next_range();
    progress_reporter.ReportProgress({.stage = "Comparing",
                                      .fraction = checked_range_count / total.ranges(),
                                      .amount = checked_range_count,
                                      .unit = "ranges"});
  }
  return MakeInterruptedError();
}

void PrintCheckResult(const v1::CheckResponse& check) {
  if (check.differences() == 0) {
    return PrintLine(
        FormatText("The replicas of all {} agree.", FormatCountWithNoun(check.ranges(), "range")));
  }
  PrintLine(FormatText("The replicas differ in {}, including:",
                       FormatCountWithNoun(check.differences(), "item")));
  for (const std::string& key : check.keys()) PrintLine("  " + key);
}

}  // namespace

absl::Status RunStatusCommand(const ConnectionOptions& connection_options) {
  return RunAdminCommand(connection_options, &client::Admin::GetStatus, PrintStatus);
}

absl::Status RunRingCommand(const ConnectionOptions& connection_options) {
  return RunAdminCommand(connection_options, &client::Admin::GetRing, PrintRing);
}

absl::Status RunHotKeysCommand(const ConnectionOptions& connection_options, const uint32_t& limit) {
  v1::ListHotKeysRequest request;
  request.set_limit(limit);
  return RunAdminCommand(
      connection_options, [&](client::Admin& admin) { return admin.ListHotKeys(request); },
      PrintHotKeys);
}

absl::Status RunLocateCommand(const ConnectionOptions& connection_options, const std::string& key) {
  v1::LocateRequest request;
  request.set_key(key);
  return RunAdminCommand(
      connection_options, [&](client::Admin& admin) { return admin.Locate(request); },
      PrintLocation);
}

absl::Status RunCheckCommand(const ConnectionOptions& connection_options) {
  return RunAdminCommand(
      connection_options, CheckAllRanges, PrintCheckResult, [](const v1::CheckResponse& check) {
        return check.differences() == 0 ? absl::OkStatus()
                                        : absl::NotFoundError(
                                              "the replicas differ; anti-entropy repair runs "
                                              "automatically, so check again shortly");
      });
}

absl::Status RunSafeToStopCommand(const ConnectionOptions& connection_options,
                                  const std::string& node) {
  v1::SafeToStopRequest request;
  request.set_node(node);
  return RunAdminCommand(
      connection_options, [&](client::Admin& admin) { return admin.SafeToStop(request); },
      [](const v1::SafeToStopResponse& response) {
        PrintLine(FormatText("Node {} is {}safe to stop.", FormatNodeName(response.node()),
                             response.safe() ? "" : "not "));
      },
      [](const v1::SafeToStopResponse& response) {
        return response.safe() ? absl::OkStatus() : absl::NotFoundError(response.reason());
      });
}

absl::Status RunRebalanceStatusCommand(const ConnectionOptions& connection_options) {
  return RunAdminCommand(connection_options, &client::Admin::GetStatus, PrintRebalance);
}

}  // namespace gyre::cli
