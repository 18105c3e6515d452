#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/messaging/network.h"
#include "src/replication/options.h"

namespace gyre::node {

struct NodeOptions {
  std::vector<std::string> seeds;
  // The requested membership. If unset, `zone` and `weight` are those of `replaced_node`.
  std::optional<std::string> zone;
  std::optional<double> weight;
  std::string replaced_node;
  Duration remove_dead_after{0};  // 0 means never.
  // How long a starting node waits for its peers' responses to the rollback check.
  Duration rollback_check_timeout = 2s;
  replication::ReplicationOptions replication_options;
  std::string version = {};  // Of the program.
  // The highest protocol that the node announces. The simulator lowers it to run an older node.
  uint32_t protocol = messaging::kProtocolVersion;
};

// A node's request to be stopped. The node keeps working until it is stopped.
struct ShutdownRequest {
  enum class ShutdownReason {
    // Other nodes have the data. Delete the store, and never run this identity again.
    kRemoved,
    kIdentityDisabled,  // Keep the store, but never run this identity again.
    // Remove the corrupt data from the store, or else discard the store, and restart.
    kSalvageRequired,
    kRolledBack,    // Call RecordRollback, and restart.
    kInvalidOption  // The data is unaffected.
  };
  ShutdownReason reason;
  std::string message;
};

}  // namespace gyre::node
