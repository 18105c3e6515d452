#pragma once

#include <optional>

#include <atomic>

#include "src/node/metrics/request_metrics.h"
#include "src/replication/coordinator/coordinator.h"
#include "src/replication/replica/replica.h"

namespace gyre::node {

// The part of a node that runs on one loop. It is the replica for a contiguous block of ranges, and
// coordinates operations on any key. Shards exchange work by posting to each other's loops.
class Shard : private replication::CommitObserver {
 public:
  // The state shared by all shards of a node.
  struct SharedShardState {
    replication::LocalStore store;
    messaging::HybridLogicalClock clock;
    const replication::ReplicationOptions& replication_options;
    messaging::RollbackDetector& rollback_detector;
    messaging::PeerClocks peer_clocks = {};
    messaging::LoadLimit load_limit = {};
  };

  Shard(uint32_t index, Loop& loop, messaging::Network& network,
        const pb::NodeInstance& local_instance, SharedShardState& shared,
        std::function<void(pb::Envelope)> deliver_locally);

  Loop& GetLoop() { return loop_; }
  messaging::MessageSender& GetMessageSender() { return message_sender_; }
  RequestMetrics& GetMetrics() { return metrics_; }
  messaging::LoadLimit& GetLoadLimit() { return shared_.load_limit; }

  void UpdateRing(const membership::RingPtr& ring, bool has_current_data);

  // Returns the version of the ring last passed to UpdateRing. Thread-safe.
  uint64_t GetStateVersion() const { return state_version_; }

  // Rate-limits traffic reports to gossip: returns true at most once per 100 ms for each
  // `sender_id`.
  bool ShouldReportTraffic(membership::NodeId sender_id);

  // The three accessors after HasRing require that it is true.
  bool HasRing() const { return replica_.has_value(); }
  replication::Replica& GetReplica() { return *replica_; }
  replication::QuorumClient& GetQuorumClient() { return *quorum_client_; }
  replication::Coordinator& GetCoordinator() { return *coordinator_; }

 private:
  void OnBatchCommitted(const storage::WriteBatch& batch) override;
  void OnRangesReplaced(std::span<const membership::RangeId> ranges) override;

  const uint32_t index_;
  Loop& loop_;
  SharedShardState& shared_;
  messaging::MessageSender message_sender_;
  RequestMetrics metrics_;
  absl::flat_hash_map<membership::NodeId, Time> traffic_reported_at_;
  std::atomic<uint64_t> state_version_ = 0;
  std::optional<replication::Replica> replica_;
  std::optional<replication::QuorumClient> quorum_client_;
  std::optional<replication::Coordinator> coordinator_;
};

// Splits `requests` into one batch per shard, by the shard that owns each request's range.
std::vector<pb::ItemBatch> SplitByShard(pb::ItemBatch requests, const membership::Ring& ring,
                                        size_t shard_count);

}  // namespace gyre::node
