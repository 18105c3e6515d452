#include "tests/simulation/cluster.h"

#include <numeric>

#include "runtime/format.h"
#include "src/replication/intent.h"
#include "src/replication/maintenance/range_stats_store.h"

namespace gyre::sim {
namespace {

using storage::ColumnFamily;

std::string MakeAddress(size_t host_index) { return FormatText("n{}", host_index); }

// Compares the disk's contents with the range statistics that the node would load on a restart.
std::optional<std::string> FindIncorrectRangeStats(const Host& host, const membership::Ring& ring) {
  std::vector<uint64_t> key_counts(ring.GetRangeCount());
  for (const auto& [key, bytes] : host.disk.GetRows(ColumnFamily::kRecords)) {
    if (!storage::IsSystemKey(key)) ++key_counts[storage::GetRangeId(key, ring.GetRangeCount())];
  }
  std::vector<membership::RangeId> ranges(ring.GetRangeCount());
  std::iota(ranges.begin(), ranges.end(), 0);
  const replication::LocalStore& store = host.GetNode().GetLocalStore();
  for (const auto& [range, stats] : replication::LoadRangeStats(
           store.GetReader(), store.GetWatermarks(), ring.GetVersion(), ranges)) {
    if (stats.key_count != key_counts[range])
      return FormatText("an incorrect saved key count for range {}", range);
  }
  return std::nullopt;
}

}  // namespace

SimCluster::SimCluster(ClusterConfig config)
    : config(config),
      scheduler(config.seed),
      replication_options{.cache_bytes = 4096,
                          .timestamp_slot_count = 16,
                          .tombstone_gc_interval = 500ms,
                          .request_retention = 4s,
                          .range_stats_interval = 500ms} {}

Host& SimCluster::MakeHost() {
  node::NodeOptions options{.rollback_check_timeout = rollback_check_timeout,
                            .replication_options = replication_options,
                            .protocol = protocol};
  for (size_t i = 0; i < std::max(hosts.size(), config.node_count); ++i)
    options.seeds.push_back(MakeAddress(i));
  Host& host = hosts.emplace_back(
      scheduler, network, MakeAddress(hosts.size()), std::move(options), service_options,
      config.loop_count.value_or(scheduler.DrawBernoulli(0.25) ? 3 : 1));
  host.disk.on_save = [this](const std::string& name, const std::string& bytes) {
    if (name == node::kConsensusFileName) CheckConsensusSafety(bytes);
  };
  return host;
}

Host& SimCluster::AddHost(const std::string& replaced_node_id) {
  Host& host = MakeHost();
  host.options.replaced_node = replaced_node_id;
  host.StartNode();
  return host;
}

bool SimCluster::BootstrapCluster() {
  while (hosts.size() < config.node_count) AddHost();
  bool is_request_pending = false;
  return RunUntil([&] {
    if (is_request_pending) return false;
    if (std::ranges::all_of(hosts, &Host::IsServing)) return true;
    is_request_pending = true;
    v1::InitRequest request;
    request.set_nodes(config.node_count);
    request.set_replicas(config.replica_count);
    request.set_ranges(config.range_count);
    hosts[0].CallAdmin<v1::InitResponse>(request, {},
                                         [&](const auto&) { is_request_pending = false; });
    return false;
  });
}

std::vector<Host*> SimCluster::GetRunningHosts() {
  std::vector<Host*> running_hosts;
  for (Host& host : hosts) {
    if (host.IsRunning()) running_hosts.push_back(&host);
  }
  return running_hosts;
}

membership::RingPtr SimCluster::GetLatestRing() {
  membership::RingPtr latest_ring;
  for (const Host& host : hosts) {
    if (host.IsServing() &&
        (latest_ring == nullptr || host.GetRing()->GetVersion() > latest_ring->GetVersion()))
      latest_ring = host.GetRing();
  }
  return latest_ring;
}

Host& SimCluster::PickRandomHost() {
  const std::vector<Host*> running_hosts = GetRunningHosts();
  return running_hosts.empty() ? hosts[0]
                               : *running_hosts[scheduler.DrawBelow(running_hosts.size())];
}

void SimCluster::ClearFaults() {
  network.RemoveAllRules();
  network.conditions = {};
  for (Host& host : hosts) {
    host.disk.is_full = false;
    host.disk.space = storage::DiskSpace::kSufficient;
    host.disk.sync_time_max = 1ms;
    host.SetClockOffset(0s);
    if (std::exchange(host.options.protocol, messaging::kProtocolVersion) !=
        messaging::kProtocolVersion)
      host.CrashNode();
    host.StartNode();
  }
}

std::optional<std::string> SimCluster::FindDivergence() {
  const membership::RingPtr latest_ring = GetLatestRing();
  if (latest_ring == nullptr) return "no running node has a ring";
  if (!latest_ring->IsStable() || latest_ring->HasPendingChanges()) {
    return "the ring is changing: " + latest_ring->GetState().ShortDebugString();
  }
  for (const Host* host : GetRunningHosts()) {
    if (!host->IsServing() || host->GetRing()->GetVersion() != latest_ring->GetVersion())
      return host->address + " lacks the latest ring version";
    if (!latest_ring->GetCurrentLayout().FindNodeIndex(host->GetId()))
      return host->address + " is running, but is not a ring member";
    if (!host->GetNode().IsVerified()) return host->address + " is not verified";
    if (!host->GetNode().GetLocalStore().GetReader().GetHealthStatus().ok() ||
        !host->disk.bad_blocks.empty()) {
      return host->address + " has an unhealthy store or a bad block";
    }
    if (!host->GetNode().GetLocalStore().GetLostKeys().IsEmpty())
      return host->address + " has lost key ranges";
    if (auto divergence = FindDiskDivergence(*host, *latest_ring))
      return host->address + " holds " + *divergence;
  }
  if (GetRunningHosts().size() != latest_ring->GetCurrentLayout().GetNodeIds().size())
    return "a member is down";
  return std::nullopt;
}

std::optional<std::string> SimCluster::FindDiskDivergence(const Host& host,
                                                          const membership::Ring& ring) {
  if (!host.disk.GetRows(ColumnFamily::kPromises).empty()) return "a promise";
  for (const auto& [key, bytes] : host.disk.GetRows(ColumnFamily::kRecords)) {
    const membership::RangeId range = storage::GetRangeId(key, ring.GetRangeCount());
    const std::string_view name = storage::ExtractPartitionKey(key);
    const storage::Record record = storage::DecodeTrustedRecord(bytes);
    if (!ring.GetCurrentLayout().IsReplica(host.GetId(), range))
      return FormatText("{}, in a range that it does not replicate", name);
    if (ring.IsKeyspaceDropped(storage::ExtractKeyspaceId(key)))
      return FormatText("{}, in a dropped keyspace", name);
    if (storage::IsInKeyspace(key, storage::kResultKeyspace)) {
      // An id from a clock that was ahead is kept until its time has come.
      if (Duration(storage::ExtractResultIssueMicros(key)) > kInitialWallTime + scheduler.GetTime())
        continue;
      return "a result row";
    }
    if (replication::IsTransactionUnfinished(key, record)) return "part of a transaction";
    if (!ring.HasRequestLogs() && !record.request_log.empty())
      return "a request log, before the upgrade";
    if (!record.has_value) return FormatText("a tombstone of {}", name);
    if (record.expiry_micros != 0 &&
        record.expiry_micros < host.GetNode().GetShard(0).GetLoop().GetWallTimeMicros()) {
      return FormatText("{}, which has expired", name);
    }
    for (const Host* other : GetRunningHosts()) {
      if (!ring.GetCurrentLayout().IsReplica(other->GetId(), range)) continue;
      const auto other_row = other->disk.GetRows(ColumnFamily::kRecords).find(key);
      if (other_row == other->disk.GetRows(ColumnFamily::kRecords).end() ||
          other_row->second != bytes) {
        return FormatText("a record of {} that is missing or different on {}", name,
                          other->address);
      }
    }
  }
  return FindIncorrectRangeStats(host, ring);
}

std::optional<std::string> SimCluster::RunUntilConverged(Duration timeout) {
  RunUntil([this] { return failure_ || !FindDivergence(); }, timeout);
  return failure_ ? failure_ : FindDivergence();
}

bool SimCluster::RunUntil(const std::function<bool()>& condition, Duration timeout) {
  for (const Time deadline = scheduler.GetTime() + timeout; !condition(); scheduler.RunFor(20ms)) {
    if (scheduler.GetTime() >= deadline) return false;
  }
  return true;
}

void SimCluster::RecordFailure(const std::string& reason) {
  if (!failure_) failure_ = reason;
}

// No member may be able to run an older program once the protocol has risen.
void SimCluster::CheckProtocolRise(const pb::ClusterState& state) {
  if (state.protocol() < kRequestIdProtocol || std::exchange(has_protocol_risen_, true) ||
      state.version() == 1)
    return;
  for (const Host& host : hosts) {
    if (membership::FindMember(state.current().members(), host.GetId()) != nullptr &&
        (host.disk.GetFormatVersion() < storage::kRequestLogFormat ||
         host.options.protocol < kRequestIdProtocol)) {
      RecordFailure(
          FormatText("the protocol has risen, but {} can run an older program", host.address));
    }
  }
}

void SimCluster::CheckConsensusSafety(const std::string& serialized_record) {
  pb::ConsensusRecord record;
  record.ParseFromString(serialized_record);
  const pb::ClusterState& state = record.state();
  CheckProtocolRise(state);
  const std::string bytes = state.SerializeAsString();
  if (chosen_states_.try_emplace({state.cluster_id(), state.version()}, bytes).first->second !=
      bytes) {
    RecordFailure(FormatText("two states were chosen as version {}", state.version()));
  }
}

}  // namespace gyre::sim
