// The flags and help of the commands that run and manage a cluster.

#include <csignal>

#include "membership/ring/layout.h"
#include "runtime/log_queue.h"
#include "src/cli/flags/usage.h"
#include "src/server/server.h"

namespace gyre::cli {
namespace {

constexpr char kNodeHelp[] = "An id, a unique prefix of one, or an address";

template <typename Target>
Flag AddWeightFlag(Command command, Target& target, const std::string& help) {
  return command.AddNumberOption("--weight", target, 0.01, 1000.0, help);
}

void AddDryRunFlags(Command command, bool& dry_run, std::string& svg_path) {
  command.AddSwitch("--dry-run", dry_run, "Only show the resulting balance and transfers");
  AddSvgFlag(command, svg_path).RequireFlag("--dry-run");
}

absl::Status RunServeCommand(const server::ServerOptions& options) {
  // The node must keep running if the reader of its log closes the pipe.
  std::signal(SIGPIPE, SIG_IGN);
  absl::Status status = server::RunServer(options);
  if (status.ok() || absl::IsInvalidArgument(status)) return status;
  // ReportStatus would interpret the code as a client error and add a hint that does not apply. The
  // node's messages already include their own.
  return absl::AbortedError(status.message());
}

void AddDemoCommand(Command gyre) {
  const auto options = std::make_shared<DemoOptions>();
  Command demo = gyre.AddSubcommand("demo", "Run a cluster on this machine until Ctrl-C",
                                    {"gyre demo", "gyre demo --nodes 5 --data ~/gyre-demo"},
                                    [options] { return RunDemoCommand(*options); });
  demo.AddNumberOption("--nodes", options->node_count, 1, kDemoNodeCountMax,
                       "Nodes to start (default 3)");
  demo.AddPathOption("--data", options->data_directory, "Keep the data here (default: temporary)")
      .SetTypeName("DIR");
  demo.AddNumberOption("--port", options->port, 1, 65535 - kDemoNodeCountMax,
                       "The first node's port (default 7400)");
}

void AddServeCommand(Command gyre) {
  const auto options = std::make_shared<server::ServerOptions>();
  Command serve = gyre.AddSubcommand(
      "serve", "Run a node",
      {"gyre serve --data d1 --listen 127.0.0.1:7400 --join 127.0.0.1:7400,127.0.0.1:7401",
       "gyre serve --data d4 --listen 127.0.0.1:7403 --join 127.0.0.1:7400 --weight 2",
       "gyre serve --config /etc/gyre/gyre.toml"},
      [options] { return RunServeCommand(*options); });
  // Starts before the settings are read, so that their warnings do not block either.
  serve.SetPreparseCallback(StartLogQueue);
  serve
      .AddBytesOption("--data", options->data_directory,
                      "The data directory, required; an empty one starts a new node")
      .SetTypeName("DIR");
  serve
      .AddTextOption("--listen", options->listen_address,
                     "Address for clients and peers (default 127.0.0.1:7400)")
      .SetTypeName("HOST:PORT");
  serve
      .AddListOption("--join", options->seed_addresses,
                     "Other nodes; this one's own address may be listed")
      .SetTypeName("HOST:PORT");
  serve
      .AddTextOption("--advertise", options->advertise_address,
                     "Address that peers connect to (default: --listen)")
      .SetTypeName("HOST:PORT");
  serve
      .AddTextOption("--http", options->http_address,
                     "Address for metrics, probes and the dashboard (default: none)")
      .SetTypeName("HOST:PORT");
  serve.AddChoiceOption<bool>("--log-format", options->json_log, {{"text", false}, {"json", true}},
                              "Format of the log on standard error (default text)");
  serve.AddTextOption("--zone", options->zone, "Rack or site; replicas spread over zones");
  AddWeightFlag(serve, options->weight, "The node's relative share of the data (default 1)");
  serve.AddTextOption("--replace", options->replaced_node, "Replace this node").SetTypeName("NODE");
  serve.AddDurationOption("--remove-dead-after", options->remove_dead_after,
                          "Remove a node that is dead this long (default: never)");
  serve.AddNumberOption("--threads", options->thread_count, 1, 64,
                        "Event loops (default: one for two cores and 256MiB, up to 8)");
  serve
      .AddParsedOption("--memory", options->memory_bytes, &ParseSize,
                       "a size such as 512MiB or 4GB",
                       "Memory for caches, memtables and queues (default: 1GiB, or 80% of a "
                       "lower cgroup limit)")
      .SetTypeName("SIZE");
  serve
      .AddBytesOption("--tls-ca", options->tls_ca,
                      "Trusted authorities; all three TLS files are reloaded")
      .SetTypeName("FILE");
  serve.AddBytesOption("--tls-cert", options->tls_cert, "The node's certificate")
      .SetTypeName("FILE");
  serve.AddBytesOption("--tls-key", options->tls_key, "The node's private key").SetTypeName("FILE");
  serve.AddSwitch("!--no-hot-key-relief", options->hot_key_mitigation_enabled,
                  "For benchmarks: disable read coalescing and bounded-load routing");
  serve.AddSwitch("--accept-rollback", options->accept_rollback,
                  "With one replica: serve a restored snapshot, without the later writes");
  serve.AddSwitch("--insecure", options->insecure,
                  "Allow a non-loopback address, without encryption or authentication");
  serve.EnableSettings("These flags in TOML; variables such as GYRE_DATA override it");
}

void AddInitCommand(Command gyre) {
  auto [init, options] = AddRemoteCommand(
      gyre, "init", "Bootstrap a cluster, once its nodes have discovered each other",
      {"gyre init", "gyre init --nodes 5 --replicas 5"}, RunInitCommand);
  init.AddNumberOption("--nodes", options.node_count, 1, int{membership::kMembersMax},
                       "Nodes to wait for (default: those of --join)");
  init.AddNumberOption("--replicas", options.replica_count, 1, 7,
                       "Replicas of each key (default 3)");
  init.AddNumberOption("--ranges", options.range_count, 16, 65536,
                       "Token ranges, a power of two (default 16384)");
  init.AddDurationOption("--max-wait", options.max_wait, "Maximum time to wait (default 1m)");
}

void AddInspectionCommands(Command gyre) {
  AddRemoteCommand(gyre, "status", "Show the nodes, their health and their load",
                   {"gyre status", "gyre status --json | jq '.nodes[].state'"}, RunStatusCommand);
  AddRemoteCommand(gyre, "ring", "Show how the token ranges are distributed",
                   {"gyre ring", "gyre ring --json  # with the replicas of every range"},
                   RunRingCommand);
  auto [locate, key] = AddRemoteCommand(gyre, "locate", "Show the nodes that hold a key",
                                        {"gyre locate greeting"}, RunLocateCommand);
  AddKeyArgument(locate, key);
  auto [hot_keys, limit] =
      AddRemoteCommand(gyre, "hotkeys", "Show the most requested keys of the last few seconds",
                       {"gyre hotkeys", "gyre hotkeys --limit 50 --json"}, RunHotKeysCommand);
  hot_keys.AddNumberOption("--limit", limit, 1, 100, "Keys to show (default 10)");
  AddRemoteCommand(gyre, "check", "Compare all replicas; exit with 0 only if they agree",
                   {"gyre check"}, RunCheckCommand);
}

void AddBackupCommands(Command gyre) {
  auto [backup, arguments] = AddRemoteCommand(
      gyre, "backup", "Copy all keyspaces to a local directory, or verify a backup",
      {"gyre backup /backups/monday", "gyre backup verify /backups/monday"}, RunBackupCommand);
  backup.AddPathOption("DIR", arguments.first, "The output directory, or the word verify")
      .SetRequired();
  backup.AddPathOption("BACKUP", arguments.second, "After verify, the backup directory");
  auto [restore, options] =
      AddRemoteCommand(gyre, "restore", "Verify a backup, and load it into a cluster of any size",
                       {"gyre restore /backups/monday"}, RunRestoreCommand);
  restore.AddPathOption("DIR", options.directory, "The backup directory").SetRequired();
  restore.AddSwitch("--overwrite", options.overwrite, "Write into keyspaces that are not empty");
}

void AddMembershipCommands(Command gyre) {
  const Command node = gyre.AddSubcommand(
      "node", "Remove a node, change its weight, or check that it is safe to stop",
      {"gyre node remove 127.0.0.1:7403", "gyre node set 3fa8 --weight 2"});
  auto [remove, remove_options] = AddRemoteCommand(
      node, "remove", "Move a live or dead node's ranges to the others, and remove it",
      {"gyre node remove 127.0.0.1:7403 --dry-run", "gyre node remove 3fa8",
       "gyre node remove 3fa8 c01d --accept-loss"},
      RunNodeRemoveCommand);
  remove.AddListOption("NODE", remove_options.nodes, kNodeHelp).SetRequired();
  AddDryRunFlags(remove, remove_options.dry_run, remove_options.svg_path);
  remove
      .AddSwitch(
          "--accept-loss", remove_options.accept_loss,
          "For a lost majority: name all the dead nodes, and discard data that only they store")
      .ExcludeFlag("--dry-run");
  remove.AddSwitch("--no-wait", remove_options.no_wait, "Return once the removal is committed");
  remove.AddDurationOption("--max-wait", remove_options.max_wait, "Maximum time to wait");

  auto [set, set_options] =
      AddRemoteCommand(node, "set", "Change a node's share of the data",
                       {"gyre node set 127.0.0.1:7402 --weight 2"}, RunNodeSetCommand);
  set.AddTextOption("NODE", set_options.node, kNodeHelp).SetRequired();
  AddWeightFlag(set, set_options.weight, "The node's share is proportional to this").SetRequired();
  AddDryRunFlags(set, set_options.dry_run, set_options.svg_path);

  auto [add, add_options] = AddRemoteCommand(
      node, "add", "Show what new nodes would move; `gyre serve --join` adds one",
      {"gyre node add --dry-run", "gyre node add --dry-run --count 6 --zone a,b,c"},
      RunNodeAddCommand);
  add.AddNumberOption("--count", add_options.node_count, 1, int{membership::kMembersMax},
                      "New nodes (default: one, or one for each zone)");
  add.AddListOption("--zone", add_options.zones, "Their zones, assigned round-robin");
  AddWeightFlag(add, add_options.weight, "The weight of each (default 1)");
  AddDryRunFlags(add, add_options.dry_run, add_options.svg_path);

  auto [safe_to_stop, node_name] = AddRemoteCommand(
      node, "safe-to-stop", "Exit with 0 if a node is safe to stop",
      {"gyre node safe-to-stop 3fa8 && systemctl restart gyre"}, RunSafeToStopCommand);
  safe_to_stop.AddTextOption("NODE", node_name, kNodeHelp).SetRequired();
}

void AddRebalanceCommands(Command gyre) {
  const Command rebalance =
      gyre.AddSubcommand("rebalance", "Monitor, throttle or cancel data movement",
                         {"gyre rebalance wait", "gyre rebalance throttle 50MB"});
  AddRemoteCommand(rebalance, "status", "Show the running and queued changes",
                   {"gyre rebalance status"}, RunRebalanceStatusCommand);
  auto [wait, max_wait] =
      AddRemoteCommand(rebalance, "wait", "Wait until no change is running or queued",
                       {"gyre rebalance wait --max-wait 1h30m"}, RunRebalanceWaitCommand);
  wait.AddDurationOption("--max-wait", max_wait, "Maximum time to wait");
  AddRemoteCommand(rebalance, "cancel",
                   "Cancel the running and queued changes; joining nodes leave",
                   {"gyre rebalance cancel"}, RunRebalanceCancelCommand);
  auto [throttle, rate] =
      AddRemoteCommand(rebalance, "throttle", "Limit the rate at which each node receives ranges",
                       {"gyre rebalance throttle 50MB", "gyre rebalance throttle unlimited"},
                       RunRebalanceThrottleCommand);
  throttle
      .AddParsedOption("RATE", rate, &ParseRate, "a rate such as 50MB, 1GiB/s or unlimited",
                       "Bytes per second; 0 or unlimited for no limit")
      .SetRequired();
}

void AddUpgradeCommands(Command gyre) {
  const Command upgrade = gyre.AddSubcommand("upgrade", "Follow and complete a rolling upgrade",
                                             {"gyre upgrade status", "gyre upgrade finalize"});
  AddRemoteCommand(upgrade, "status", "Show each node's version, and the next step",
                   {"gyre upgrade status"}, RunUpgradeStatusCommand);
  AddRemoteCommand(upgrade, "finalize",
                   "Enable the new protocol, after which no node can be downgraded",
                   {"gyre upgrade finalize"}, RunUpgradeFinalizeCommand);
}

}  // namespace

void AddNodeCommands(Command gyre) {
  AddDemoCommand(gyre);
  AddServeCommand(gyre);
  AddInitCommand(gyre);
}

void AddClusterCommands(Command gyre) {
  AddInspectionCommands(gyre);
  AddMembershipCommands(gyre);
  AddRebalanceCommands(gyre);
  AddUpgradeCommands(gyre);
  AddBackupCommands(gyre);
}

}  // namespace gyre::cli
