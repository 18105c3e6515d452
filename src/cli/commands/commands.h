#pragma once

// The command implementations, without flag parsing. Each prints its results and returns a status
// that main.cc converts to a message and an exit code. Two codes have a special meaning: NOT_FOUND
// is a negative result, such as an absent key, and CANCELLED after Ctrl-C is an interruption. A
// command that changes anything calls RecordAppliedChange.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "src/cli/bench/load_generator.h"
#include "src/cli/formats/rows.h"
#include "src/client/options.h"
#include "src/client/types.h"

namespace gyre::cli {

// The flags of every command that connects to a cluster.
struct ConnectionOptions {
  std::vector<std::string> addresses = client::Options().addresses;
  client::Credentials credentials;
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
  bool json = false;
};

// connection_options.cc

// Returns INVALID_ARGUMENT that names --addr for a malformed address, or the path of an invalid TLS
// file.
absl::Status ValidateConnectionOptions(const ConnectionOptions& connection_options);

// items.cc

struct ItemOptions {
  std::string key;
  std::string sort_key;
  std::string keyspace;
  std::optional<std::string> value;  // If unset, a put reads standard input.
  int64_t delta = 1;
  client::PutOptions write_options;  // Each command uses the fields that apply to it.
  std::optional<int64_t> min_value;
  std::optional<int64_t> max_value;
};

absl::Status RunPutCommand(const ConnectionOptions& connection_options, const ItemOptions& options);
absl::Status RunGetCommand(const ConnectionOptions& connection_options, const ItemOptions& options);
absl::Status RunDeleteCommand(const ConnectionOptions& connection_options,
                              const ItemOptions& options);
absl::Status RunIncrementCommand(const ConnectionOptions& connection_options,
                                 const ItemOptions& options);
absl::Status RunTouchCommand(const ConnectionOptions& connection_options,
                             const ItemOptions& options);

// transaction.cc

struct TransactionOptions {
  std::string file = "-";
  std::string request_id;
};

absl::Status RunTransactionCommand(const ConnectionOptions& connection_options,
                                   const TransactionOptions& options);

// listing.cc

struct ListOptions {
  std::string key;
  client::PageOptions page;  // Overrides `query.page` and `scan.page`.
  client::QueryOptions query;
  client::ScanOptions scan;
  std::optional<uint64_t> limit;
  std::optional<FileFormat> format;  // Export only.
};

absl::Status RunQueryCommand(const ConnectionOptions& connection_options,
                             const ListOptions& options);
absl::Status RunScanCommand(const ConnectionOptions& connection_options,
                            const ListOptions& options);
absl::Status RunExportCommand(const ConnectionOptions& connection_options,
                              const ListOptions& options);

// import.cc

struct ImportOptions {
  std::string file;
  std::optional<FileFormat> format;
  QuotingMode quoting = QuotingMode::kAuto;
  ColumnMapping columns;
  std::string keyspace;
  client::PutOptions write_options;
};

absl::Status RunImportCommand(const ConnectionOptions& connection_options,
                              const ImportOptions& options);

// backup.cc

// The positional arguments: a directory, or "verify" and a directory.
struct BackupArguments {
  std::string first;
  std::optional<std::string> second;
};

struct RestoreOptions {
  std::string directory;
  bool overwrite = false;
};

absl::Status RunBackupCommand(const ConnectionOptions& connection_options,
                              const BackupArguments& arguments);
absl::Status RunRestoreCommand(const ConnectionOptions& connection_options,
                               const RestoreOptions& options);

// keyspaces.cc

struct KeyspaceOptions {
  std::string name;
  std::chrono::milliseconds ttl{0};
};

absl::Status RunKeyspaceCreateCommand(const ConnectionOptions& connection_options,
                                      const KeyspaceOptions& options);
absl::Status RunKeyspaceListCommand(const ConnectionOptions& connection_options);
absl::Status RunKeyspaceSetCommand(const ConnectionOptions& connection_options,
                                   const KeyspaceOptions& options);
absl::Status RunKeyspaceDropCommand(const ConnectionOptions& connection_options,
                                    const std::string& name);

// certs.cc

struct CertsOptions {
  std::string directory;
  std::vector<std::string> nodes;
  std::vector<std::string> aliases;
  std::string client;
  std::vector<std::string> grants;
  int validity_days = 730;
  bool renew = false;
};

absl::Status RunCertsCommand(CertsOptions options);

// tokens.cc

struct TokenOptions {
  std::string name;
  std::vector<std::string> grants;
};

absl::Status RunTokenCreateCommand(const ConnectionOptions& connection_options,
                                   const TokenOptions& options);
absl::Status RunTokenListCommand(const ConnectionOptions& connection_options);
absl::Status RunTokenRevokeCommand(const ConnectionOptions& connection_options,
                                   const std::string& name);

// inspect.cc

absl::Status RunStatusCommand(const ConnectionOptions& connection_options);
absl::Status RunRingCommand(const ConnectionOptions& connection_options);
absl::Status RunHotKeysCommand(const ConnectionOptions& connection_options, const uint32_t& limit);
absl::Status RunLocateCommand(const ConnectionOptions& connection_options, const std::string& key);
absl::Status RunCheckCommand(const ConnectionOptions& connection_options);
absl::Status RunSafeToStopCommand(const ConnectionOptions& connection_options,
                                  const std::string& node);
absl::Status RunRebalanceStatusCommand(const ConnectionOptions& connection_options);

// membership.cc

// The maximum time to wait for the cluster. If unset, there is no limit.
using OptionalTimeout = std::optional<std::chrono::milliseconds>;

struct InitOptions {
  // 0 selects the node's default.
  uint32_t node_count = 0;
  uint32_t replica_count = 0;
  uint32_t range_count = 0;
  OptionalTimeout max_wait = std::chrono::minutes(1);
};

struct RemoveNodeOptions {
  std::vector<std::string> nodes;  // More than one requires `accept_loss` or `dry_run`.
  bool accept_loss = false;
  bool dry_run = false;
  std::string svg_path;
  bool no_wait = false;
  OptionalTimeout max_wait;
};

struct SetNodeOptions {
  std::string node;
  double weight = 1;
  bool dry_run = false;
  std::string svg_path;
};

absl::Status RunInitCommand(const ConnectionOptions& connection_options,
                            const InitOptions& options);
absl::Status RunNodeRemoveCommand(const ConnectionOptions& connection_options,
                                  const RemoveNodeOptions& options);
absl::Status RunNodeSetCommand(const ConnectionOptions& connection_options,
                               const SetNodeOptions& options);
absl::Status RunRebalanceWaitCommand(const ConnectionOptions& connection_options,
                                     const OptionalTimeout& max_wait);
absl::Status RunRebalanceCancelCommand(const ConnectionOptions& connection_options);
absl::Status RunRebalanceThrottleCommand(const ConnectionOptions& connection_options,
                                         const uint64_t& bytes_per_second);

// upgrade.cc

absl::Status RunUpgradeStatusCommand(const ConnectionOptions& connection_options);
absl::Status RunUpgradeFinalizeCommand(const ConnectionOptions& connection_options);

// dry_run.cc

struct AddNodesOptions {
  std::optional<size_t> node_count;  // If unset, one for each zone.
  std::vector<std::string> zones;
  double weight = 1;
  bool dry_run = false;
  std::string svg_path;
};

absl::Status RunNodeAddCommand(const ConnectionOptions& connection_options,
                               const AddNodesOptions& options);

// demo.cc

inline constexpr int kDemoNodeCountMax = 32;

struct DemoOptions {
  // 0 means the number of nodes in `data_directory`, or 3 if it has none.
  int node_count = 0;
  // Empty means a temporary directory.
  std::string data_directory;
  int port = 7400;
};

absl::Status RunDemoCommand(const DemoOptions& options);

// bench/bench.cc

struct BenchOptions {
  Workload workload;
  bool is_unary = false;
  bool hot_key_mitigation_enabled = true;
  bool should_attach_request_ids = true;
  client::CallOptions call;
};

absl::Status RunBenchCommand(const ConnectionOptions& connection_options,
                             const BenchOptions& options);

}  // namespace gyre::cli
