#include "src/node/shard.h"

namespace gyre::node {

Shard::Shard(uint32_t index, Loop& loop, messaging::Network& network,
             const pb::NodeInstance& local_instance, SharedShardState& shared,
             std::function<void(pb::Envelope)> deliver_locally)
    : index_(index),
      loop_(loop),
      shared_(shared),
      message_sender_(loop, network, shared.clock, shared.rollback_detector, shared.load_limit,
                      shared.store.GetRetentionFloor(), local_instance,
                      std::move(deliver_locally)) {
  shared.store.AddObserver(loop, *this);
}

void Shard::OnBatchCommitted(const storage::WriteBatch& batch) {
  if (HasRing()) replica_->GetCommitObserver().OnBatchCommitted(batch);
}

void Shard::OnRangesReplaced(std::span<const membership::RangeId> ranges) {
  if (HasRing()) replica_->GetCommitObserver().OnRangesReplaced(ranges);
}

void Shard::UpdateRing(const membership::RingPtr& ring, bool has_current_data) {
  if (!HasRing()) {
    replica_.emplace(loop_, shared_.store, shared_.clock, message_sender_,
                     shared_.replication_options, metrics_.GetReplicaRequestCounter());
    quorum_client_.emplace(loop_, index_, message_sender_, ring, shared_.replication_options);
    const replication::ExpiryClock expiry_clock(*quorum_client_, message_sender_.GetSelf().id(),
                                                shared_.peer_clocks);
    coordinator_.emplace(
        loop_, shared_.clock, *quorum_client_, expiry_clock,
        replication::RequestIdClock(loop_, shared_.peer_clocks, shared_.store.GetRetentionFloor(),
                                    shared_.replication_options.request_retention),
        shared_.replication_options);
  }
  replica_->UpdateRing(ring, has_current_data);
  quorum_client_->UpdateRing(ring);
  state_version_ = ring->GetVersion();
}

bool Shard::ShouldReportTraffic(membership::NodeId sender_id) {
  Time& last_reported_at = traffic_reported_at_[sender_id];
  if (loop_.GetTime() - last_reported_at < 100ms) return false;
  last_reported_at = loop_.GetTime();
  return true;
}

std::vector<pb::ItemBatch> SplitByShard(pb::ItemBatch requests, const membership::Ring& ring,
                                        size_t shard_count) {
  const std::string encoded_requests = std::exchange(*requests.mutable_payload(), {});
  std::vector<pb::ItemBatch> shard_batches(shard_count, requests);
  std::string_view remaining = encoded_requests;
  replication::ReplicaRequest request;
  for (const char* entry_begin = remaining.data(); DecodeBatchEntry(remaining, request);
       entry_begin = remaining.data()) {
    const size_t shard_index = request.ComputeRangeId(ring) * shard_count / ring.GetRangeCount();
    if (shard_index < shard_count)
      shard_batches[shard_index].mutable_payload()->append(entry_begin, remaining.data());
  }
  return shard_batches;
}

}  // namespace gyre::node
