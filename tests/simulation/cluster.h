#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/simulation/host.h"

namespace gyre::sim {

struct ClusterConfig {
  uint64_t seed = 0;
  size_t node_count = 3;
  uint32_t replica_count = 3;
  uint32_t range_count = 16;
  std::optional<size_t> loop_count = {};  // By default, each host has 1 or 3 loops at random.
};

// Simulates a cluster in one thread. The same seed and the same calls produce identical runs.
class SimCluster {
 public:
  // No node runs until BootstrapCluster or AddHost is called.
  explicit SimCluster(ClusterConfig config);

  // Starts `config.node_count` nodes and bootstraps a cluster of them.
  bool BootstrapCluster();
  // Starts a node on a new address, with the addresses of all earlier hosts as its seeds.
  Host& AddHost(const std::string& replaced_node_id = "");
  // Like AddHost, but does not start the node.
  Host& MakeHost();

  std::vector<Host*> GetRunningHosts();
  // Returns a running host, or the first host if none is running.
  Host& PickRandomHost();
  // Returns the highest ring version of any running node, or null if none has a ring.
  membership::RingPtr GetLatestRing();

  // Clears all network, clock and disk faults except corruption, and starts the stopped nodes.
  void ClearFaults();

  // Returns a description of why the cluster has not converged, or nullopt. In a converged cluster,
  // all nodes share one stable ring, and each disk holds the same live records as the other
  // replicas and nothing else.
  std::optional<std::string> FindDivergence();
  std::optional<std::string> RunUntilConverged(Duration timeout = 120s);
  // Polls every 20 ms of simulated time, so `condition` may be expensive.
  bool RunUntil(const std::function<bool()>& condition, Duration timeout = 120s);

  // Records an invariant violation. Only the first is kept.
  void RecordFailure(const std::string& reason);
  const std::optional<std::string>& GetFailure() const { return failure_; }

  const ClusterConfig config;
  Scheduler scheduler;
  SimNetwork network{scheduler};
  // These apply to hosts that are created afterwards.
  replication::ReplicationOptions replication_options;
  uint32_t protocol = messaging::kProtocolVersion;
  Duration rollback_check_timeout = node::NodeOptions().rollback_check_timeout;
  service::ServiceOptions service_options{.window_bytes = 1 << 20, .operation_timeout = 24h};
  std::deque<Host> hosts;

 private:
  void CheckProtocolRise(const pb::ClusterState& state);
  void CheckConsensusSafety(const std::string& serialized_record);
  std::optional<std::string> FindDiskDivergence(const Host& host, const membership::Ring& ring);

  // Keyed by cluster id and version.
  std::map<std::pair<uint64_t, uint64_t>, std::string> chosen_states_;
  bool has_protocol_risen_ = false;
  std::optional<std::string> failure_;
};

}  // namespace gyre::sim
