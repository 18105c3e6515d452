#include "src/node/node.h"

#include "absl/strings/ascii.h"
#include "runtime/format.h"
#include "runtime/log.h"
#include "src/node/cluster/clock_monitor.h"
#include "src/node/cluster/membership_lifecycle.h"
#include "src/node/cluster/retention_monitor.h"
#include "src/node/cluster/topology_coordinator.h"
#include "src/replication/maintenance/expired_item_collector.h"
#include "src/replication/maintenance/range_stats_collector.h"
#include "src/replication/maintenance/result_row_collector.h"
#include "src/replication/maintenance/space_reclaimer.h"
#include "src/replication/rebalance/rebalance_executor.h"
#include "src/replication/repair/anti_entropy_service.h"
#include "src/replication/repair/lost_key_restorer.h"
#include "src/replication/repair/repair_scan_handler.h"

namespace gyre::node {
namespace {

pb::NodeInstance MakeNodeInstance(const pb::Identity& identity, uint32_t protocol) {
  pb::NodeInstance instance;
  instance.set_id(identity.id());
  instance.set_boot_count(identity.boot_count());
  instance.set_nonce(identity.nonce());
  instance.set_address(identity.address());
  instance.set_protocol(protocol);
  return instance;
}

}  // namespace

// The background services, which start once the node has a ring.
struct Node::BackgroundServices {
  BackgroundServices(Node& node, Shard& shard)
      : store(node.shared_.store),
        options(node.options_.replication_options),
        retention_monitor(*node.cluster_, node.shared_.peer_clocks, store.GetRetentionFloor(),
                          options.request_retention),
        view(
            shard.GetLoop(), shard.GetQuorumClient().GetRing(), shard.GetMessageSender(),
            node.generation_, [&node](NodeId id) { return node.cluster_->IsDead(id); },
            [this] { return retention_monitor.SaveFloor(); }),
        repair_client(shard.GetQuorumClient(), shard.GetCoordinator(),
                      node.cluster_->GetRpcClient(), node.shared_.clock),
        expired_item_collector(view, store, shard.GetCoordinator(), options, range_stats_collector),
        topology_coordinator(*node.cluster_, node.options_.remove_dead_after),
        membership_lifecycle(*node.cluster_, *node.seed_discovery_, store.GetReader(),
                             node.options_, node.former_id_),
        clock_monitor(*node.cluster_, node.shared_.peer_clocks),
        rate_tracker(shard.GetLoop(), [&node] { return node.GetRequestTotals(); }) {}

  replication::LocalStore& store;
  const replication::ReplicationOptions& options;
  RetentionMonitor retention_monitor;
  replication::RingView view;
  replication::RepairClient repair_client;
  replication::ReplicaComparator comparator{view.GetLoop(), repair_client, store, options};
  replication::RepairScanHandler repair_scan_handler{view, store, options};
  replication::AntiEntropyService anti_entropy{view, store, repair_client, options};
  replication::LostKeyRestorer restorer{view, store, repair_client, options};
  replication::RebalanceExecutor rebalance_executor{view, store, repair_client, options};
  replication::RangeStatsCollector range_stats_collector{view, store, options};
  replication::ExpiredItemCollector expired_item_collector;
  replication::ResultRowCollector result_row_collector{view, store, options};
  replication::SpaceReclaimer space_reclaimer{view.GetLoop(), store, options,
                                              range_stats_collector};
  TopologyCoordinator topology_coordinator;
  MembershipLifecycle membership_lifecycle;
  ClockMonitor clock_monitor;
  RateTracker rate_tracker;
};

absl::StatusOr<std::unique_ptr<Node>> Node::Create(NodeOptions options, NodeEnvironment environment,
                                                   const PersistentState& persistent_state) {
  std::unique_ptr<Node> node(
      new Node(std::move(options), std::move(environment), persistent_state));
  if (persistent_state.ring != nullptr) {
    Shard::SharedShardState& shared = node->shared_;
    absl::Status status = shared.store.LoadRanges(persistent_state.ring->GetRangeCount());
    if (!status.ok()) return status;
    for (const replication::RangeWatermarks& range_watermarks : shared.store.GetWatermarks())
      shared.clock.Observe(range_watermarks.low_watermark);
    node->ApplyLatestRing();
  }
  return node;
}

Node::Node(NodeOptions options, NodeEnvironment environment,
           const PersistentState& persistent_state)
    : options_(std::move(options)),
      environment_(std::move(environment)),
      generation_(persistent_state.identity.generation()),
      former_id_(persistent_state.identity.replaces()),
      local_instance_(MakeNodeInstance(persistent_state.identity, options_.protocol)),
      started_at_(environment_.shard_environments.front().loop->GetTime()),
      consensus_sequence_(persistent_state.consensus_sequence),
      rollback_detector_(
          persistent_state.identity, persistent_state.address_book,
          [this] { return GetDurablePosition(*environment_.store, consensus_sequence_); }),
      shared_{replication::LocalStore(*environment_.store, persistent_state.retention_floor_micros),
              messaging::HybridLogicalClock(environment_.store->GetClock()),
              options_.replication_options, rollback_detector_} {
  for (const NodeEnvironment::ShardEnvironment& shard_environment :
       environment_.shard_environments) {
    const size_t index = shards_.size();
    shards_.push_back(std::make_unique<Shard>(
        index, *shard_environment.loop, *shard_environment.network, local_instance_, shared_,
        [this, index](pb::Envelope envelope) { HandleEnvelope(index, std::move(envelope)); }));
  }
  ClusterView::ClusterViewCallbacks callbacks{
      .on_peer_directory_changed =
          [this](const std::shared_ptr<const messaging::PeerDirectory>& directory) {
            for (size_t i = 0; i < shards_.size(); ++i) {
              RunOnLoop(0, i, [this, i, directory] {
                GetShard(i).GetMessageSender().SetPeerDirectory(directory);
              });
            }
          },
      .on_ring_changed = [this] { ApplyLatestRing(); },
      .on_peer_alive =
          [this] {
            if (background_ != nullptr) background_->anti_entropy.TriggerRepair();
          },
      .on_consensus_saved = [this](uint64_t sequence) { consensus_sequence_ = sequence; },
      .request_shutdown = environment_.request_shutdown};
  cluster_ = std::make_unique<ClusterView>(GetShard(0).GetLoop(), GetShard(0).GetMessageSender(),
                                           rollback_detector_, *environment_.metadata_files,
                                           persistent_state, std::move(callbacks));
  rollback_check_ =
      std::make_unique<RollbackCheck>(*cluster_, rollback_detector_, options_, [this] {
        for (size_t i = 0; i < shards_.size(); ++i) {
          RunOnLoop(0, i, [this, i] { GetShard(i).GetMessageSender().SendDeferredEnvelopes(); });
        }
      });
  seed_discovery_ = std::make_unique<SeedDiscovery>(*cluster_, options_, generation_);
}

Node::~Node() = default;

ClusterAdmin Node::OpenAdmin(RequestContext context) {
  return {*cluster_, *seed_discovery_, context,
          [this, context](membership::RangeId first, membership::RangeId end) {
            return CheckRangeConsistency(background_->view, background_->repair_client,
                                         background_->comparator, first, end, context);
          }};
}

bool Node::HasCurrentData() const {
  return background_ != nullptr &&
         background_->view.IsMemberOf(cluster_->GetRing()->GetCurrentLayout());
}

NodeSnapshot Node::TakeSnapshot() {
  const uint64_t hlc = shared_.clock.GetTime(cluster_->GetLoop());
  return {.status = BuildNodeStatus(),
          .repair_count = background_->anti_entropy.GetRepairCount(),
          .purge_count = background_->anti_entropy.GetPurgeCount(),
          .clock_lead = Duration(hlc - std::min(hlc, cluster_->GetLoop().GetWallTimeMicros()))};
}

void Node::RunOnLoop(size_t from_index, size_t to_index, Callback action) {
  if (from_index == to_index) return action();
  GetShard(to_index).GetLoop().Post(std::move(action));
}

void Node::ApplyLatestRing() {
  const membership::RingPtr ring = cluster_->GetRing();
  {
    const std::lock_guard lock(latest_ring_mutex_);
    latest_ring_ = ring;
  }
  const uint64_t epoch = ring->GetEpoch();
  const bool is_new_epoch = std::exchange(applied_epoch_, epoch) != epoch;
  const bool has_current_data =
      HasMember(ring->GetCurrentLayout(), local_instance_.id(), generation_);
  if (shared_.store.GetRangeCount() == 0) shared_.store.InitializeRanges(ring->GetRangeCount());
  if (is_new_epoch) {
    pending_shard_count_ = shards_.size();
    LogInfo("cluster {}, epoch {}: {}, {} nodes", membership::FormatId(cluster_->GetClusterId()),
            epoch, absl::AsciiStrToLower(pb::ClusterState::Phase_Name(ring->GetState().phase())),
            ring->GetNextLayout().GetNodeIds().size());
  }
  // Shard 0 is last, because it runs synchronously and may immediately send to the other shards.
  for (size_t i = shards_.size(); i-- > 0;) {
    RunOnLoop(0, i, [=, this] {
      GetShard(i).UpdateRing(ring, has_current_data);
      if (!is_new_epoch) return;
      GetShard(i).GetReplica().RunWhenDurable(
          [=, this] { GetShard(0).GetLoop().Post([=, this] { OnShardAdoptedEpoch(epoch); }); });
    });
  }
  if (background_ == nullptr)
    background_ = std::make_unique<BackgroundServices>(*this, GetShard(0));
  background_->view.NotifyRingChanged();
}

void Node::OnShardAdoptedEpoch(uint64_t epoch) {
  if (epoch != applied_epoch_ || --pending_shard_count_ > 0) return;
  background_->view.SetFencedEpoch(epoch);
  if (cluster_->GetRing()->IsStable()) background_->anti_entropy.TriggerRepair();
}

void Node::HandleEnvelope(size_t loop_index, pb::Envelope envelope) {
  // The envelope may be for another node that previously had this address.
  if (envelope.to() != 0 && envelope.to() != local_instance_.id()) return;
  if (envelope.protocol() > local_instance_.protocol() || envelope.from().id() == 0) return;
  // An older node would ignore the records and messages of the cluster's protocol.
  if (envelope.from().protocol() <
      GetShard(loop_index).GetMessageSender().GetPeerDirectory().protocol_min) {
    return RunOnLoop(loop_index, 0,
                     [this, sender = envelope.from()] { cluster_->LogOutdatedNode(sender); });
  }
  if (envelope.from().nonce() != local_instance_.nonce() && !CheckForRollback(loop_index, envelope))
    return;
  if (envelope.has_requests() || envelope.has_replies()) {
    HandleDataEnvelope(loop_index, std::move(envelope));
  } else {
    RunOnLoop(loop_index, 0, [this, envelope = std::move(envelope)]() mutable {
      HandleControlEnvelope(std::move(envelope));
    });
  }
}

bool Node::CheckForRollback(size_t loop_index, const pb::Envelope& envelope) {
  using Trust = messaging::RollbackDetector::SenderTrust;
  const pb::NodeInstance& sender = envelope.from();
  if (!rollback_detector_.VerifyOwnHistory(envelope)) {
    RunOnLoop(loop_index, 0, [this, observed_instance = envelope.observed().instance()] {
      cluster_->HandleRollback(observed_instance);
    });
    return false;
  }
  const uint64_t cluster_id = GetShard(loop_index).GetMessageSender().GetPeerDirectory().cluster_id;
  const bool is_peer =
      cluster_id != 0 && envelope.cluster_id() == cluster_id && sender.id() != local_instance_.id();
  const Trust trust = is_peer ? rollback_detector_.VerifySender(envelope) : Trust::kTrusted;
  if (trust == Trust::kTrustedNewRun)
    RunOnLoop(loop_index, 0, [this] { cluster_->RequestAddressBookSave(); });
  if (!IsVerified() && !messaging::HasHistoryCheck(sender)) {
    RunOnLoop(loop_index, 0, [this, id = sender.id()] { rollback_check_->RecordResponse(id); });
  }
  if (trust != Trust::kUntrusted && !envelope.has_history_check()) return true;
  RunOnLoop(loop_index, 0, [this, envelope] { rollback_check_->HandleEnvelope(envelope); });
  return false;
}

void Node::ObserveHeader(const pb::Envelope& envelope) {
  shared_.clock.Observe(envelope.clock());
  shared_.store.GetRetentionFloor().RaiseTo(envelope.retention_floor());
}

void Node::HandleDataEnvelope(size_t loop_index, pb::Envelope envelope) {
  const messaging::MessageSender& message_sender = GetShard(loop_index).GetMessageSender();
  const pb::NodeInstance* known_instance = message_sender.FindInstance(envelope.from().id());
  const bool is_same_cluster =
      envelope.cluster_id() == message_sender.GetPeerDirectory().cluster_id;
  const bool is_sender_accepted = is_same_cluster && known_instance != nullptr &&
                                  !membership::SupersedesInstance(*known_instance, envelope.from());
  if (!is_sender_accepted || known_instance->nonce() != envelope.from().nonce() ||
      envelope.state_version() > message_sender.GetPeerDirectory().state_version) {
    pb::Envelope header = envelope;
    header.mutable_requests()->Clear();
    GetShard(0).GetLoop().Post(
        [this, header = std::move(header)] { cluster_->ProcessHeader(header); });
  }
  if (!is_sender_accepted || !GetShard(loop_index).HasRing()) return;
  ObserveHeader(envelope);

  const NodeId sender_id = envelope.from().id();
  using Origin = messaging::LoadLimit::Origin;
  shared_.load_limit.RecordLimit(envelope.has_replies() ? Origin::kReply : Origin::kRequest,
                                 sender_id, envelope.load_limit(),
                                 GetShard(loop_index).GetLoop().GetTime());
  if (GetShard(loop_index).ShouldReportTraffic(sender_id))
    RunOnLoop(loop_index, 0, [this, sender_id] { cluster_->GetGossip().RecordTraffic(sender_id); });
  if (envelope.has_replies()) {
    const size_t target_index = envelope.replies().loop_index();
    if (target_index >= shards_.size()) return;
    return RunOnLoop(loop_index, target_index,
                     [this, target_index, sender_id, envelope = std::move(envelope)] {
                       if (GetShard(target_index).HasRing())
                         GetShard(target_index)
                             .GetQuorumClient()
                             .HandleReplies(sender_id, envelope.clock(), envelope.replies());
                     });
  }
  pb::ItemBatch& requests = *envelope.mutable_requests();
  if (shards_.size() == 1)
    return GetShard(0).GetReplica().HandleRequests(sender_id, std::move(requests));
  std::vector<pb::ItemBatch> shard_batches = SplitByShard(
      std::move(requests), *GetShard(loop_index).GetQuorumClient().GetRing(), shards_.size());
  for (size_t offset = 1; offset <= shard_batches.size();
       ++offset) {  // This loop's own batch is last.
    const size_t target_index = (loop_index + offset) % shard_batches.size();
    if (shard_batches[target_index].payload().empty()) continue;
    RunOnLoop(
        loop_index, target_index,
        [this, target_index, sender_id,
         shard_batch = std::move(shard_batches[target_index])]() mutable {
          if (GetShard(target_index).HasRing())
            GetShard(target_index).GetReplica().HandleRequests(sender_id, std::move(shard_batch));
        });
  }
}

void Node::HandleControlEnvelope(pb::Envelope envelope) {
  const bool is_sender_accepted = cluster_->ProcessHeader(envelope);
  if (is_sender_accepted) ObserveHeader(envelope);
  if (envelope.has_rpc_request()) {
    tasks_.Spawn(ServeRpc(std::move(envelope), is_sender_accepted));
  } else if (envelope.has_gossip() && is_sender_accepted) {
    cluster_->GetGossip().HandleMessage(envelope.from(), envelope.gossip());
  } else if (envelope.has_rpc_response()) {
    // Accepts votes, scan pages and node statuses only from accepted senders.
    pb::RpcResponse& response = *envelope.mutable_rpc_response();
    if (is_sender_accepted ||
        !(response.has_acceptor_state() || response.has_scan() || response.has_node_status())) {
      cluster_->GetRpcClient().HandleResponse(std::move(response));
    }
  }
}

Task<> Node::ServeRpc(pb::Envelope envelope, bool is_sender_accepted) {
  messaging::RpcClient::Result result = co_await HandleRpcRequest(envelope, is_sender_accepted);
  cluster_->GetRpcClient().SendResponse(envelope.from(), envelope.rpc_request().id(),
                                        std::move(result));
}

Task<messaging::RpcClient::Result> Node::HandleRpcRequest(pb::Envelope& envelope,
                                                          bool is_sender_accepted) {
  pb::RpcRequest& request = *envelope.mutable_rpc_request();
  const bool has_ring = cluster_->GetRing() != nullptr;
  if (has_ring && envelope.cluster_id() != 0 && envelope.cluster_id() != cluster_->GetClusterId()) {
    co_return absl::FailedPreconditionError("the receiving node belongs to another cluster");
  }
  pb::RpcResponse response;
  if (request.has_handshake()) {
    *response.mutable_handshake() = seed_discovery_->HandleHandshake(envelope, is_sender_accepted);
  } else if (request.has_state() && has_ring) {
    *response.mutable_state() = cluster_->GetRing()->GetState();
  } else if (request.has_node_status() && has_ring) {
    *response.mutable_node_status() = BuildNodeStatus();
  } else if (request.has_wall_clock()) {
    response.set_wall_clock(cluster_->GetLoop().GetWallTimeMicros());
  } else if (request.has_hot_keys() && has_ring && is_sender_accepted) {
    *response.mutable_hot_keys() = ListHotKeys();
  } else if (request.has_proposal() && is_sender_accepted) {
    absl::StatusOr<pb::AcceptorState> acceptor_state =
        co_await cluster_->GetConsensus().HandleProposal(std::move(*request.mutable_proposal()));
    if (!acceptor_state.ok()) co_return acceptor_state.status();
    *response.mutable_acceptor_state() = *std::move(acceptor_state);
  } else if (request.has_scan() && has_ring && is_sender_accepted) {
    absl::StatusOr<pb::RepairScanResponse> page =
        co_await background_->repair_scan_handler.HandleScan(envelope.from().id(),
                                                             std::move(*request.mutable_scan()));
    if (!page.ok()) co_return page.status();
    *response.mutable_scan() = *std::move(page);
  } else {
    co_return absl::FailedPreconditionError("the sender and receiver are not in the same cluster");
  }
  co_return response;
}

pb::NodeStatus Node::BuildNodeStatus() const {
  const membership::Ring& ring = *cluster_->GetRing();
  const replication::RangeStatsCollector::RangeStats range_stats =
      background_->range_stats_collector.GetTotalStats();
  const bool has_current_data =
      !ring.GetCurrentLayout().FindNodeIndex(local_instance_.id()) || HasCurrentData();
  pb::NodeStatus node_status;
  uint64_t version = ring.GetVersion();
  for (const auto& shard : shards_) version = std::min(version, shard->GetStateVersion());
  node_status.set_state_version(version);
  *node_status.mutable_progress() = background_->rebalance_executor.GetProgressReport();
  *node_status.mutable_load() = background_->rate_tracker.ComputeLoad();
  node_status.set_key_count(range_stats.key_count);
  node_status.set_tombstone_count(range_stats.tombstone_count);
  node_status.set_bytes(range_stats.bytes);
  const bool can_vote = has_current_data && environment_.store->IsWritable();
  node_status.set_is_healthy(can_vote && shared_.store.GetLostKeys().IsEmpty() &&
                             environment_.store->GetHealthStatus().ok());
  node_status.set_is_restoring(can_vote && !node_status.is_healthy());
  // After a write has failed for lack of space, `disk_error` says so instead.
  node_status.set_is_disk_full(environment_.store->IsDiskFull() &&
                               !absl::IsResourceExhausted(environment_.store->GetHealthStatus()));
  node_status.set_is_rebuilding(!has_current_data);
  node_status.set_disk_error(DescribeDiskError(has_current_data));
  node_status.set_wall_clock(cluster_->GetLoop().GetWallTimeMicros());
  node_status.set_protocol(local_instance_.protocol());
  node_status.set_version(options_.version);
  node_status.set_uptime_micros((cluster_->GetLoop().GetTime() - started_at_).count());
  for (const auto& [id, range_count] : background_->anti_entropy.GetLaggingRangeCounts()) {
    pb::NodeStatus::ReplicaLag& replica_lag = *node_status.add_replica_lags();
    replica_lag.set_id(id);
    replica_lag.set_range_count(range_count);
  }
  return node_status;
}

std::string Node::DescribeDiskError(bool has_current_data) const {
  if (const absl::Status health = environment_.store->GetHealthStatus(); !health.ok())
    return (absl::IsResourceExhausted(health) ? "disk full: " : "") + GetStatusMessage(health);
  if (!has_current_data) return "its store was damaged, and is being rebuilt";
  if (shared_.store.GetLostKeys().IsEmpty()) return "";
  const absl::Status& error = background_->restorer.GetLastError();
  if (error.ok()) return "a file was damaged, and its keys are being restored";
  return FormatText(
      "a file was damaged, and its keys cannot be restored yet: {}. If another replica has lost "
      "them for good, stop it and run `gyre node remove THAT_NODE --accept-loss`",
      error);
}

membership::RingPtr Node::GetLatestRing() const {
  const std::lock_guard lock(latest_ring_mutex_);
  return latest_ring_;
}

RequestMetrics::RequestTotals Node::GetRequestTotals() const {
  RequestMetrics::RequestTotals totals;
  for (const auto& shard : shards_) shard->GetMetrics().AddToTotals(totals);
  return totals;
}

pb::HotKeys Node::ListHotKeys() const {
  std::map<std::string, double> rates;
  double total_rate = 0;
  for (const auto& shard : shards_)
    total_rate +=
        shard->GetMetrics().GetHotKeyTracker().AddRates(cluster_->GetLoop().GetTime(), rates);
  pb::HotKeys hot_keys;
  hot_keys.set_rate(total_rate);
  for (const auto& [item_key, rate] : rates) {
    pb::HotKeys::Key& key = *hot_keys.add_keys();
    key.set_item(item_key);
    key.set_rate(rate);
  }
  return hot_keys;
}

}  // namespace gyre::node
