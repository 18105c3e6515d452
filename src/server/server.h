#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gyre::server {

// Returns 1 GiB, or four fifths of a lower cgroup limit, but at least 192 MiB.
size_t ComputeDefaultMemoryBytes();

struct ServerOptions {
  std::string data_directory;
  std::string listen_address = "127.0.0.1:7400";
  // The address at which peers reach this node. Empty means `listen_address`.
  std::string advertise_address;
  std::vector<std::string> seed_addresses;
  // For metrics, probes and the dashboard. Empty means no HTTP port.
  std::string http_address;
  bool json_log = false;
  // These three apply only when the node first joins. If unset, `zone` and `weight` are those of
  // `replaced_node`, or else "" and 1.
  std::optional<std::string> zone;
  std::optional<double> weight;
  std::string replaced_node;
  // Removes a node that has been dead for this long, if enough nodes remain. 0 means never.
  std::chrono::milliseconds remove_dead_after{0};
  // The number of event loops, 1 to 64. 0 means one for every two cores and 256 MiB of memory, up
  // to 8.
  int thread_count = 0;
  // The total budget for caches, memtables and queues. At least 192 MiB.
  size_t memory_bytes = ComputeDefaultMemoryBytes();
  // Read coalescing and bounded-load replica selection. Disable it only to measure their effect.
  bool hot_key_mitigation_enabled = true;
  // PEM files, all or none. With them, every connection uses TLS and every call is authenticated.
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  // Allows a non-loopback address without TLS.
  bool insecure = false;
  // With one replica, serves a data directory that was rolled back.
  bool accept_rollback = false;
};

// Runs a node, logging to standard error, until SIGTERM or SIGINT has drained it or it has been
// removed from its cluster; both return OK. Returns INVALID_ARGUMENT for an invalid option. If the
// node cannot start or continue, returns another error that names the remedy. Call it before any
// thread starts.
absl::Status RunServer(const ServerOptions& options);

}  // namespace gyre::server
