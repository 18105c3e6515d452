#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <mutex>

#include "src/node/cluster/cluster_admin.h"
#include "src/node/cluster/cluster_view.h"
#include "src/node/cluster/rollback_check.h"
#include "src/node/cluster/seed_discovery.h"
#include "src/node/metrics/rate_tracker.h"
#include "src/node/shard.h"

namespace gyre::node {

// A node's external dependencies. The server and the simulator each supply their own.
struct NodeEnvironment {
  struct ShardEnvironment {
    Loop* loop;
    messaging::Network* network;
  };
  std::vector<ShardEnvironment> shard_environments;
  storage::Store* store;
  storage::MetadataFiles* metadata_files;
  std::function<void(ShutdownRequest)> request_shutdown;  // Called on the first loop.
};

// The state of one node at one instant, for monitoring.
struct NodeSnapshot {
  pb::NodeStatus status;
  // The numbers of items repaired and of tombstones purged since the node started.
  uint64_t repair_count = 0;
  uint64_t purge_count = 0;
  Duration clock_lead{};  // How far the hybrid logical clock is ahead of the wall clock.
};

// A node without its sockets, threads and files: constructs the components and routes messages to
// them. Create it before its loops run, and destroy it after the loops and the store have stopped.
class Node {
 public:
  // `persistent_state` must have been passed to RecordBoot. Blocks on disk I/O.
  static absl::StatusOr<std::unique_ptr<Node>> Create(NodeOptions options,
                                                      NodeEnvironment environment,
                                                      const PersistentState& persistent_state);
  ~Node();

  // Handles an envelope that arrived on the loop `loop_index`.
  void HandleEnvelope(size_t loop_index, pb::Envelope envelope);

  // Use a shard only on its own loop.
  Shard& GetShard(size_t loop_index) { return *shards_[loop_index]; }
  const pb::NodeInstance& GetLocalInstance() const { return local_instance_; }
  // Returns null until the node belongs to a cluster. Thread-safe.
  membership::RingPtr GetLatestRing() const;
  // Returns false until the rollback check has finished. Thread-safe.
  bool IsVerified() const {
    return rollback_detector_.GetState() ==
           messaging::RollbackDetector::VerificationState::kVerified;
  }
  // Sums the counters of all loops. Thread-safe.
  RequestMetrics::RequestTotals GetRequestTotals() const;

  // Thread-safe, but its ranges exist only once the node has a ring.
  const replication::LocalStore& GetLocalStore() const { return shared_.store; }

  // Call these only on the first loop.
  const ClusterView& GetClusterView() const { return *cluster_; }
  // Returns the interface for one admin request, whose waits are bounded by `context`.
  ClusterAdmin OpenAdmin(RequestContext context);
  // Whether the node is a member, and has all the data that the ring assigns to it.
  bool HasCurrentData() const;
  // Requires a ring.
  NodeSnapshot TakeSnapshot();
  // Persists the peers' observed positions, which are needed to detect a peer's rollback.
  Task<absl::Status> SaveAddressBook() { return cluster_->SaveAddressBook(); }
  membership::Gossip& GetGossipForTesting() { return cluster_->GetGossip(); }

 private:
  struct BackgroundServices;

  Node(NodeOptions options, NodeEnvironment environment, const PersistentState& persistent_state);

  // Runs `action` on the loop `to_index`, synchronously if that equals `from_index`.
  void RunOnLoop(size_t from_index, size_t to_index, Callback action);
  void ApplyLatestRing();
  // Called once a shard rejects requests of earlier epochs, and has synced their writes.
  void OnShardAdoptedEpoch(uint64_t epoch);

  // Checks this node and the sender for a rollback. Returns whether to process the envelope
  // further.
  bool CheckForRollback(size_t loop_index, const pb::Envelope& envelope);
  void ObserveHeader(const pb::Envelope& envelope);
  void HandleDataEnvelope(size_t loop_index, pb::Envelope envelope);
  void HandleControlEnvelope(pb::Envelope envelope);
  Task<> ServeRpc(pb::Envelope envelope, bool is_sender_accepted);
  Task<messaging::RpcClient::Result> HandleRpcRequest(pb::Envelope& envelope,
                                                      bool is_sender_accepted);
  pb::NodeStatus BuildNodeStatus() const;
  std::string DescribeDiskError(bool has_current_data) const;
  pb::HotKeys ListHotKeys() const;

  const NodeOptions options_;
  const NodeEnvironment environment_;
  const uint64_t generation_;
  const NodeId former_id_;
  const pb::NodeInstance local_instance_;
  const Time started_at_;
  std::atomic<uint64_t> consensus_sequence_;
  messaging::RollbackDetector rollback_detector_;
  Shard::SharedShardState shared_;
  std::vector<std::unique_ptr<Shard>> shards_;
  std::unique_ptr<ClusterView> cluster_;
  std::unique_ptr<RollbackCheck> rollback_check_;
  std::unique_ptr<SeedDiscovery> seed_discovery_;
  std::unique_ptr<BackgroundServices> background_;
  mutable std::mutex latest_ring_mutex_;
  membership::RingPtr latest_ring_;
  uint64_t applied_epoch_ = 0;
  size_t pending_shard_count_ = 0;
  TaskScope tasks_;
};

}  // namespace gyre::node
