#include "tests/simulation/nemesis.h"

#include <set>

#include <print>
#include "membership/ring/state_mutations.h"
#include "runtime/format.h"

namespace gyre::sim {
namespace {

using DeliveryAction = SimNetwork::DeliveryAction;

constexpr size_t kHostsMax = 9;
// Two slices for each range, so that two nodes can have bad blocks in the same range.
constexpr int kKeySliceCount = 32;

std::string GetSliceStart(int slice) {
  if (slice == kKeySliceCount) return storage::MakeTokenKeyRange(0, 1).end;
  return storage::MakeTokenKeyRange(slice, kKeySliceCount).begin;
}

}  // namespace

Nemesis::Nemesis(SimCluster& cluster, NemesisOptions options)
    : cluster_(cluster), scheduler_(cluster.scheduler), options_(options) {
  // Most protocol rules exist to handle partial writes, so every run includes this fault.
  faults_ = {&Nemesis::DropRequests};
  for (const Fault fault :
       {&Nemesis::DropRequests, &Nemesis::HoldRequests, &Nemesis::StallOperations,
        &Nemesis::StallOperations, &Nemesis::DropRingUpdates, &Nemesis::HoldStatusResponses,
        &Nemesis::HoldAntiEntropyScans, &Nemesis::CorruptBlocks}) {
    if (scheduler_.DrawBernoulli(options.is_churn_enabled ? 0.6 : 0.35)) faults_.push_back(fault);
  }
  for (const Fault fault :
       {&Nemesis::CrashNode,       &Nemesis::CrashAllNodes,       &Nemesis::CrashNodeAfterReply,
        &Nemesis::PauseNode,       &Nemesis::IsolateNode,         &Nemesis::PartitionNetwork,
        &Nemesis::BlockLinkOneWay, &Nemesis::HoldScanResponses,   &Nemesis::RandomizeNetwork,
        &Nemesis::SkewClock,       &Nemesis::IncreaseSyncLatency, &Nemesis::FillDisk,
        &Nemesis::CorruptDisk,     &Nemesis::RollBackDisk,        &Nemesis::AddNode,
        &Nemesis::RemoveNode,      &Nemesis::ChangeNodeWeight,    &Nemesis::CancelRingChanges,
        &Nemesis::DestroyNode,     &Nemesis::RunAdminQuery}) {
    if (scheduler_.DrawBernoulli(options.is_churn_enabled ? 0.1 : 0.35)) faults_.push_back(fault);
  }
}

void Nemesis::InjectFaults(Duration duration, Duration interval_max) {
  Time next_fault_at = scheduler_.GetTime();
  Time next_change_at = scheduler_.GetTime();
  uint64_t epoch = 0;
  for (const Time end = scheduler_.GetTime() + duration; scheduler_.GetTime() < end;
       scheduler_.RunFor(scheduler_.DrawDuration(1ms, 10ms))) {
    if (scheduler_.GetTime() >= next_fault_at) {
      next_fault_at += scheduler_.DrawDuration(1ms, interval_max);
      InjectFault();
    }
    if (options_.is_upgrade_enabled && scheduler_.DrawBernoulli(0.08)) AdvanceUpgrade();
    const membership::RingPtr ring = cluster_.GetLatestRing();
    if (!options_.is_churn_enabled || ring == nullptr) continue;
    if (std::exchange(epoch, ring->GetEpoch()) != ring->GetEpoch() && !ring->IsStable())
      InjectFault();
    if (ring->IsStable() && !ring->HasPendingChanges() && scheduler_.GetTime() >= next_change_at) {
      next_change_at = scheduler_.GetTime() + 300ms;
      ChangeRing();
    }
  }
}

void Nemesis::InjectFault() { (this->*faults_[scheduler_.DrawBelow(faults_.size())])(); }

void Nemesis::ChangeRing() {
  const size_t node_count = cluster_.GetRunningHosts().size();
  if (node_count <= 3 || (node_count < 6 && scheduler_.DrawBernoulli(0.2))) return AddNode();
  scheduler_.DrawBernoulli(0.2) ? RemoveNode() : ChangeNodeWeight();
}

void Nemesis::AdvanceUpgrade() {
  Host& host = cluster_.PickRandomHost();
  const bool is_older = host.options.protocol < messaging::kProtocolVersion;
  if (!is_older) {
    cluster_.protocol = messaging::kProtocolVersion;
    host.CallAdmin<v1::FinalizeUpgradeResponse>(v1::FinalizeUpgradeRequest());
    if (host.disk.GetFormatVersion() >= storage::kRequestLogFormat || scheduler_.DrawBernoulli(0.9))
      return;
  }
  LogFault(is_older ? "upgrade" : "downgrade", &host);
  host.CrashNode();
  host.options.protocol = messaging::kProtocolVersion - (is_older ? 0 : 1);
  host.StartNode();
}

void Nemesis::ClearFaults() {
  LogFault("clear faults");
  are_faults_cleared_ = true;
  cluster_.ClearFaults();
  if (lost_host_ == nullptr || !(lost_host_->IsRetired() || has_rolled_back_)) return;
  cluster_.RunUntil([&] {
    const membership::RingPtr ring = cluster_.GetLatestRing();
    if (ring == nullptr) return false;  // Every supervisor is still waiting to restart its node.
    if (ring->IsRemoved(lost_id_) || ring->FindLatestMember(lost_id_) == nullptr) return true;
    // A rolled-back node replaces itself, unless that change has been cancelled.
    if (lost_host_->IsRetired()) RequestRemoval(lost_id_, 1);
    scheduler_.RunFor(200ms);
    return false;
  });
}

void Nemesis::LogFault(const std::string& description, const Host* host) const {
  if (options_.verbose)
    std::print(stderr, "{:9} {} {}\n", scheduler_.GetTime().count(), description,
               host ? host->address : "");
}

Duration Nemesis::DrawFaultDuration() {
  return scheduler_.DrawDuration(1ms, scheduler_.DrawBernoulli(0.15)  ? 4s
                                      : scheduler_.DrawBernoulli(0.6) ? 800ms
                                                                      : 80ms);
}

void Nemesis::AddTimedRule(Duration duration, SimNetwork::Rule rule) {
  scheduler_.ScheduleAfter(duration, [this, rule_id = cluster_.network.AddRule(std::move(rule))] {
    cluster_.network.RemoveRule(rule_id);
  });
}

void Nemesis::CrashNode() {
  Host& host = cluster_.PickRandomHost();
  LogFault("crash", &host);
  host.CrashNode();
  scheduler_.ScheduleAfter(DrawFaultDuration(), [&host] { host.StartNode(); });
}

void Nemesis::CrashAllNodes() {
  LogFault("crash all nodes");
  for (Host* host : cluster_.GetRunningHosts()) {
    host->CrashNode();
    scheduler_.ScheduleAfter(scheduler_.DrawDuration(1ms, 100ms), [host] { host->StartNode(); });
  }
}

// Crashes a node immediately after it sends a replica reply or a consensus vote.
void Nemesis::CrashNodeAfterReply() {
  Host& host = cluster_.PickRandomHost();
  LogFault("crash after replies", &host);
  AddRuleForRandomDuration([this, &host](const std::string&, const pb::Envelope& envelope) {
    const bool is_reply = envelope.has_replies() || envelope.rpc_response().has_acceptor_state();
    if (is_reply && envelope.from().address() == host.address && scheduler_.DrawBernoulli(0.2)) {
      scheduler_.ScheduleAfter(1us, [&host] { host.CrashNode(); });
      scheduler_.ScheduleAfter(scheduler_.DrawDuration(1ms, 20ms), [&host] { host.StartNode(); });
    }
    return DeliveryAction::kDeliver;
  });
}

void Nemesis::PauseNode() {
  Host& host = cluster_.PickRandomHost();
  LogFault("pause", &host);
  host.PauseNode(DrawFaultDuration());
}

void Nemesis::IsolateNode() {
  const Host& host = cluster_.PickRandomHost();
  LogFault("isolate", &host);
  AddRuleForRandomDuration([&host](const std::string& to, const pb::Envelope& envelope) {
    return to == host.address || envelope.from().address() == host.address
               ? DeliveryAction::kDrop
               : DeliveryAction::kDeliver;
  });
}

void Nemesis::PartitionNetwork() {
  LogFault("partition");
  std::set<std::string> side;
  for (const Host& host : cluster_.hosts) {
    if (scheduler_.DrawBernoulli(0.5)) side.insert(host.address);
  }
  const DeliveryAction action =
      scheduler_.DrawBernoulli(0.5) ? DeliveryAction::kDrop : DeliveryAction::kHold;
  AddRuleForRandomDuration([=](const std::string& to, const pb::Envelope& envelope) {
    return side.contains(to) == side.contains(envelope.from().address()) ? DeliveryAction::kDeliver
                                                                         : action;
  });
}

void Nemesis::BlockLinkOneWay() {
  const Host& from = cluster_.PickRandomHost();
  const Host& target = cluster_.PickRandomHost();
  LogFault("block the link from " + from.address + " to", &target);
  AddRuleForRandomDuration([&](const std::string& to, const pb::Envelope& envelope) {
    return to == target.address && envelope.from().address() == from.address
               ? DeliveryAction::kDrop
               : DeliveryAction::kDeliver;
  });
}

// Gossip is unaffected, so no node is suspected.
void Nemesis::DropRequests() {
  const Host* target = scheduler_.DrawBernoulli(0.5) ? &cluster_.PickRandomHost() : nullptr;
  LogFault("drop requests to", target);
  AddRuleForRandomDuration([=, this](const std::string& to, const pb::Envelope& envelope) {
    const bool should_drop =
        target != nullptr ? to == target->address : scheduler_.DrawBernoulli(0.5);
    return envelope.has_requests() && should_drop ? DeliveryAction::kDrop
                                                  : DeliveryAction::kDeliver;
  });
}

// The held requests arrive after tombstone garbage collection and ring changes.
void Nemesis::HoldRequests() {
  const Host& host = cluster_.PickRandomHost();
  LogFault("hold requests from", &host);
  const double hold_probability = scheduler_.DrawBernoulli(0.5) ? 0.3 : 0.7;
  AddRuleForRandomDuration([=, this, &host](const std::string&, const pb::Envelope& envelope) {
    return envelope.has_requests() && envelope.from().address() == host.address &&
                   scheduler_.DrawBernoulli(hold_probability)
               ? DeliveryAction::kHold
               : DeliveryAction::kDeliver;
  });
}

// Holds some of the prepares and writes that are sent before `stall_window_end`, including their
// retransmissions, on their way to some replicas. Later requests are not selected for holding.
void Nemesis::StallOperations() {
  LogFault("stall operations");
  using RequestKey = std::tuple<std::string, uint64_t, uint32_t, uint64_t>;
  const Time stall_window_end = scheduler_.GetTime() + scheduler_.DrawDuration(10ms, 200ms);
  const double write_hold_probability = scheduler_.DrawBernoulli(0.5) ? 1 : 0.7;
  AddTimedRule(
      scheduler_.DrawDuration(200ms, 2s),
      [=, this, stalled = std::map<RequestKey, bool>()](const std::string& to,
                                                        const pb::Envelope& envelope) mutable {
        const pb::ItemBatch& batch = envelope.requests();
        std::string_view packed = batch.payload();
        bool should_hold = false;
        for (replication::ReplicaRequest request; DecodeBatchEntry(packed, request);) {
          const double hold_probability =
              request.opcode == replication::ReplicaRequest::Opcode::kWrite ? write_hold_probability
              : request.opcode == replication::ReplicaRequest::Opcode::kPrepare ? 0.25
                                                                                : 0;
          if (hold_probability == 0) continue;
          const RequestKey request_key{to, batch.instance_nonce(), batch.loop_index(), request.id};
          should_hold |=
              stalled
                  .try_emplace(request_key, scheduler_.GetTime() < stall_window_end &&
                                                scheduler_.DrawBernoulli(hold_probability))
                  .first->second;
        }
        return should_hold ? DeliveryAction::kHold : DeliveryAction::kDeliver;
      });
}

// Prolongs a phase of a ring change after its work is complete.
void Nemesis::HoldStatusResponses() {
  LogFault("hold status responses");
  AddTimedRule(scheduler_.DrawDuration(50ms, 600ms),
               [](const std::string&, const pb::Envelope& envelope) {
                 return envelope.rpc_response().has_node_status() ? DeliveryAction::kHold
                                                                  : DeliveryAction::kDeliver;
               });
}

// Keeps replicas divergent while transfers continue. Only anti-entropy scans have an upper
// timestamp bound.
void Nemesis::HoldAntiEntropyScans() {
  LogFault("hold anti-entropy scans");
  AddTimedRule(scheduler_.DrawDuration(500ms, 4s),
               [](const std::string&, const pb::Envelope& envelope) {
                 return envelope.rpc_request().has_scan() &&
                                envelope.rpc_request().scan().max_hlc() != UINT64_MAX
                            ? DeliveryAction::kHold
                            : DeliveryAction::kDeliver;
               });
}

// Two nodes continue to operate with a stale ring.
void Nemesis::DropRingUpdates() {
  const Host& first_host = cluster_.PickRandomHost();
  const Host& second_host = cluster_.PickRandomHost();
  LogFault("drop ring updates to " + first_host.address + " and", &second_host);
  AddTimedRule(scheduler_.DrawDuration(100ms, 3s),
               [&](const std::string& to, const pb::Envelope& envelope) {
                 return envelope.rpc_response().has_state() &&
                                (to == first_host.address || to == second_host.address)
                            ? DeliveryAction::kDrop
                            : DeliveryAction::kDeliver;
               });
}

// Stalls anti-entropy and transfers, so that replicas stay divergent.
void Nemesis::HoldScanResponses() {
  const Host& host = cluster_.PickRandomHost();
  LogFault("hold scan responses from", &host);
  AddRuleForRandomDuration([&host](const std::string&, const pb::Envelope& envelope) {
    return envelope.rpc_response().has_scan() && envelope.from().address() == host.address
               ? DeliveryAction::kHold
               : DeliveryAction::kDeliver;
  });
}

void Nemesis::RandomizeNetwork() {
  LogFault("randomize network conditions");
  const auto draw_ratio = [&] {
    return scheduler_.DrawBernoulli(0.5) ? 0 : scheduler_.DrawBelow(15) / 100.0;
  };
  cluster_.network.conditions = {scheduler_.DrawDuration(100us, 10ms), draw_ratio(), draw_ratio(),
                                 draw_ratio(), DrawFaultDuration()};
}

void Nemesis::SkewClock() {
  // With a single replica, no other clock can outvote the skewed one.
  if (options_.is_single_clock_skewed &&
      (cluster_.config.node_count == 1 || cluster_.config.replica_count == 1))
    return;
  Host& host = options_.is_single_clock_skewed ? cluster_.hosts[0] : cluster_.PickRandomHost();
  const Duration offsets[] = {0s, 30ms, 2s, 1h, 365 * 24h};
  const Duration offset =
      offsets[scheduler_.DrawBelow(std::size(offsets))] * (scheduler_.DrawBernoulli(0.5) ? 1 : -1);
  LogFault(FormatText("set clock offset to {} us on", offset.count()), &host);
  host.SetClockOffset(offset);
}

void Nemesis::IncreaseSyncLatency() {
  Host& host = cluster_.PickRandomHost();
  LogFault("slow disk", &host);
  host.disk.sync_time_max = scheduler_.DrawDuration(1ms, 100ms);
}

void Nemesis::FillDisk() {
  Host& host = cluster_.PickRandomHost();
  LogFault("full disk", &host);
  host.disk.is_full = scheduler_.DrawBernoulli(0.6);
  host.disk.space = static_cast<storage::DiskSpace>(scheduler_.DrawBelow(3));
  scheduler_.ScheduleAfter(DrawFaultDuration(), [&host] {
    host.disk.is_full = false;
    host.disk.space = storage::DiskSpace::kSufficient;
    host.StartNode();
  });
}

bool Nemesis::CanLoseDisk() {
  return lost_host_ == nullptr && corrupt_slices_.empty() && cluster_.config.replica_count >= 3 &&
         cluster_.config.node_count >= 3;
}

void Nemesis::CorruptDisk() {
  if (!CanLoseDisk()) return;
  lost_host_ = &cluster_.PickRandomHost();
  lost_id_ = lost_host_->GetId();
  LogFault("corrupt the disk of", lost_host_);
  lost_host_->disk.is_corrupt = true;
}

void Nemesis::CorruptBlocks() {
  if (lost_host_ != nullptr || cluster_.config.replica_count < 2 || cluster_.config.node_count < 2)
    return;
  // Each salvage interrupts service, so too many would leave no successful operation to check.
  if (corrupt_slices_.size() > kKeySliceCount / 2) return;
  CorruptBlock(cluster_.PickRandomHost());
  if (scheduler_.DrawBernoulli(0.5)) CorruptBlock(cluster_.PickRandomHost());
}

void Nemesis::CorruptBlock(Host& host) {
  using storage::ColumnFamily;
  const Disk::Rows& records = host.disk.GetRows(ColumnFamily::kRecords);
  if (records.empty()) return;
  const std::string& key = std::next(records.begin(), scheduler_.DrawBelow(records.size()))->first;
  const int first = storage::GetRangeId(key, kKeySliceCount);
  const int limit = std::min<int>(first + 1 + scheduler_.DrawBelow(6), kKeySliceCount);
  int end = first;
  while (end < limit && corrupt_slices_.try_emplace(end, &host).first->second == &host) ++end;
  if (end == first) return;

  LogFault(FormatText("corrupt slices {} to {} of", first, end - 1), &host);
  const storage::KeyRange key_range{GetSliceStart(first), GetSliceStart(end)};
  if (scheduler_.DrawBernoulli(0.8))
    host.disk.bad_blocks.push_back({ColumnFamily::kRecords, key_range});
  if (scheduler_.DrawBernoulli(0.4))
    host.disk.bad_blocks.push_back({ColumnFamily::kPromises, key_range});
  if (scheduler_.DrawBernoulli(0.2))
    host.disk.bad_blocks.push_back({ColumnFamily::kMeta, {"", "~"}});
  // Salvages at once, as a start that detects the corruption does, so that the node's last votes
  // are still in flight.
  if (host.IsRunning() && !host.disk.is_full && scheduler_.DrawBernoulli(0.5)) {
    host.CrashNode();
    host.disk.SalvageStore(scheduler_);
    host.StartNode();
  }
}

void Nemesis::RollBackDisk() {
  Host& host = cluster_.PickRandomHost();
  if (!CanLoseDisk() || !host.IsServing() ||
      !host.GetRing()->GetCurrentLayout().FindNodeIndex(host.GetId()))
    return;
  lost_host_ = &host;
  lost_id_ = host.GetId();
  LogFault("snapshot", &host);
  const auto snapshot = std::make_shared<Disk>(host.disk);
  if (scheduler_.DrawBernoulli(0.5)) {
    host.CrashNode();
    host.StartNode();
  }
  scheduler_.ScheduleAfter(DrawFaultDuration(), [this, &host, snapshot] {
    RestoreSnapshotOnceObserved(host, snapshot);
  });
}

// The fault model requires a peer that has observed a state later than `snapshot`, and that is
// reachable when the node starts.
void Nemesis::RestoreSnapshotOnceObserved(Host& host, const std::shared_ptr<Disk>& snapshot) {
  if (are_faults_cleared_ || host.IsRetired()) return;
  node::PersistentState persistent_state = *node::LoadPersistentState(*snapshot);
  const auto is_evidence = [&](const pb::RunPosition& observed) {
    return observed.instance().id() == lost_id_ &&
           std::pair(observed.instance().boot_count(), observed.position().sequence()) >
               std::pair(persistent_state.identity.boot_count(),
                         snapshot->GetSequence() + persistent_state.consensus_sequence);
  };
  const auto has_evidence = [&](Host* peer) {
    return persistent_state.ring->GetCurrentLayout().FindNodeIndex(peer->GetId()) &&
           std::ranges::any_of(node::LoadPersistentState(peer->disk)->address_book.observed(),
                               is_evidence);
  };
  if (std::ranges::count_if(cluster_.GetRunningHosts(), has_evidence) < 2) {
    return scheduler_.ScheduleAfter(
        50ms, [this, &host, snapshot] { RestoreSnapshotOnceObserved(host, snapshot); });
  }

  LogFault("roll back", &host);
  has_rolled_back_ = true;
  host.CrashNode();
  host.disk.RestoreSnapshot(*snapshot);
  host.options.rollback_check_timeout = 30s;
  // Restarts that contact no peer let the boot count catch up with its value before the rollback.
  for (size_t restart_count = scheduler_.DrawBelow(4); restart_count > 0; --restart_count) {
    host.StartNode();
    host.CrashNode();
  }
  host.StartNode();
}

void Nemesis::DestroyNode() {
  if (!CanLoseDisk()) return;
  lost_host_ = &cluster_.PickRandomHost();
  lost_id_ = lost_host_->GetId();
  LogFault("destroy", lost_host_);
  lost_host_->DestroyNode();
  if (scheduler_.DrawBernoulli(0.5)) {
    cluster_.AddHost(membership::FormatId(lost_host_->GetId()));
  } else {
    RequestRemoval(lost_host_->GetId(), 3);
  }
}

void Nemesis::AddNode() {
  if (cluster_.hosts.size() < kHostsMax) LogFault("join", &cluster_.AddHost());
}

void Nemesis::RequestRemoval(membership::NodeId id, size_t node_count_min) {
  cluster_.PickRandomHost().ProposeChange([=](pb::ClusterState& state) {
    if (static_cast<size_t>(state.desired_members_size()) <= node_count_min)
      return absl::OkStatus();
    return membership::RequestRemoval(state, id);
  });
}

void Nemesis::RemoveNode() {
  const Host& host = cluster_.PickRandomHost();
  LogFault("remove", &host);
  RequestRemoval(host.GetId(), std::min<size_t>(cluster_.config.node_count, 3));
}

void Nemesis::ChangeNodeWeight() {
  const Host& host = cluster_.PickRandomHost();
  LogFault("change the weight of", &host);
  v1::SetNodeRequest request;
  request.set_node(membership::FormatId(host.GetId()));
  request.set_weight(scheduler_.DrawBernoulli(0.5) ? 0.1 : 1.0 + scheduler_.DrawBelow(4));
  cluster_.PickRandomHost().CallAdmin<v1::SetNodeResponse>(request);
}

// These must neither crash nor change anything, wherever they are cancelled.
void Nemesis::RunAdminQuery() {
  Host& host = cluster_.PickRandomHost();
  LogFault("query the admin service of", &host);
  const CallLimits limits{
      .cancel_after = scheduler_.DrawDuration(0ms, scheduler_.DrawBernoulli(0.5) ? 5ms : 2s)};
  v1::PlanChangeRequest plan_request;
  plan_request.add_add();
  v1::SafeToStopRequest stop_request;
  stop_request.set_node(host.address);
  host.CallAdmin<v1::PlanChangeResponse>(plan_request, limits);
  host.CallAdmin<v1::SafeToStopResponse>(stop_request, limits);
  host.CallAdmin<v1::GetStatusResponse>(v1::GetStatusRequest(), limits);
  host.CallAdmin<v1::CheckResponse>(v1::CheckRequest(), limits);
}

void Nemesis::CancelRingChanges() {
  LogFault("cancel");
  cluster_.PickRandomHost().ProposeChange([this](pb::ClusterState& state) {
    if (!are_faults_cleared_) membership::CancelChanges(state);
    return absl::OkStatus();
  });
}

}  // namespace gyre::sim
