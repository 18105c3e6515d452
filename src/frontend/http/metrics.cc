#include "src/frontend/http/metrics.h"

#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <fstream>
#include <limits>

#include "runtime/format.h"
#include "runtime/log_queue.h"

namespace gyre::http {
namespace {

using node::RequestMetrics;
using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

constexpr std::array<const char*, RequestMetrics::kRequestKindCount> kKindLabels = {
    "get", "put", "delete", "increment", "touch", "page", "transaction"};
constexpr std::array<const char*, RequestMetrics::kResultKindCount> kOutcomeLabels = {
    "done", "not_applied", "unknown"};

double ToSeconds(auto duration) { return std::chrono::duration<double>(duration).count(); }

// Collects the samples of one scrape. Samples with the same name must be added consecutively.
class MetricsBuilder {
 public:
  void AddGauge(const char* name, const char* help, double value, Labels labels = {}) {
    AddSample(name, help, MetricType::Gauge, {.label = std::move(labels), .gauge = {value}});
  }
  void AddCounter(const char* name, const char* help, double value, Labels labels = {}) {
    AddSample(name, help, MetricType::Counter, {.label = std::move(labels), .counter = {value}});
  }
  void AddSample(const char* name, const char* help, MetricType type, ClientMetric sample) {
    if (families_.empty() || families_.back().name != name) families_.push_back({name, help, type});
    families_.back().metric.push_back(std::move(sample));
  }

  std::string FormatText() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

ClientMetric::Histogram MakeHistogram(
    const RequestMetrics::RequestTotals::PerKindCounters& counts) {
  ClientMetric::Histogram histogram{.sample_sum = ToSeconds(Duration(counts.latency_sum_micros))};
  for (size_t i = 0; i < RequestMetrics::kBucketCount; ++i) {
    histogram.sample_count += counts.latency_buckets[i];
    const bool is_last = i + 1 == RequestMetrics::kBucketCount;
    histogram.bucket.push_back(
        {histogram.sample_count, is_last ? std::numeric_limits<double>::infinity()
                                         : ToSeconds(RequestMetrics::GetBucketUpperBound(i))});
  }
  return histogram;
}

void AddRequestMetrics(const MetricsSnapshot& snapshot, MetricsBuilder& builder) {
  const RequestMetrics::RequestTotals& totals = snapshot.totals;
  for (size_t kind = 0; kind < RequestMetrics::kRequestKindCount; ++kind) {
    for (size_t outcome = 0; outcome < RequestMetrics::kResultKindCount; ++outcome) {
      builder.AddCounter("gyre_operations_total", "Operations that this node coordinated.",
                         totals.by_kind[kind].result_counts[outcome],
                         {{"kind", kKindLabels[kind]}, {"outcome", kOutcomeLabels[outcome]}});
    }
  }
  for (size_t kind = 0; kind < RequestMetrics::kRequestKindCount; ++kind) {
    builder.AddSample(
        "gyre_operation_duration_seconds", "Latency of the completed operations.",
        MetricType::Histogram,
        {.label = {{"kind", kKindLabels[kind]}}, .histogram = MakeHistogram(totals.by_kind[kind])});
  }
  builder.AddCounter("gyre_refusals_total",
                     "Operations rejected for overload, their credentials, or a node not serving.",
                     totals.rejection_count);
  builder.AddCounter("gyre_replica_requests_total", "Requests served as a replica.",
                     totals.replica_request_count);
  builder.AddGauge("gyre_requests_in_flight", "Client requests admitted and not yet completed.",
                   snapshot.in_flight_request_count);
  builder.AddGauge("gyre_in_flight_bytes", "Memory held by requests in flight.",
                   snapshot.bytes_in_flight);
  builder.AddGauge("gyre_unsynced_bytes", "Size of the writes not yet synced to disk.",
                   snapshot.unsynced_bytes);
}

void AddRingMetrics(const MetricsSnapshot::ClusterMetrics& cluster, MetricsBuilder& builder) {
  const membership::Ring& ring = *cluster.ring;
  for (const char* state : {"alive", "suspect", "dead"}) {
    const auto count = cluster.node_count_by_state.find(state);
    builder.AddGauge("gyre_nodes", "Cluster nodes, by this node's gossip state.",
                     count == cluster.node_count_by_state.end() ? 0 : count->second,
                     {{"state", state}});
  }
  builder.AddGauge("gyre_ring_epoch", "Increases with every step of a ring change.",
                   ring.GetEpoch());
  builder.AddGauge("gyre_ranges", "Token ranges in the ring.", ring.GetRangeCount());
  builder.AddGauge("gyre_ranges_without_majority",
                   "Ranges for which this node sees no majority of live replicas.",
                   cluster.unavailable_range_count);
  builder.AddGauge("gyre_share_ratio", "Fraction of the ring of which this node holds a replica.",
                   cluster.self.share());
  builder.AddGauge("gyre_fair_share_ratio", "This node's target share, given its weight.",
                   cluster.self.fair_share());
  builder.AddGauge("gyre_clock_lead_seconds",
                   "How far the logical clock is ahead of the wall clock.",
                   ToSeconds(cluster.clock_lead));
}

void AddDataMetrics(const MetricsSnapshot::ClusterMetrics& cluster, MetricsBuilder& builder) {
  const pb::NodeStatus& report = cluster.report;
  builder.AddGauge("gyre_keys", "Items on this node.", report.key_count());
  builder.AddGauge("gyre_tombstones", "Tombstones on this node.", report.tombstone_count());
  builder.AddGauge("gyre_data_bytes", "Size of this node's keys and values, before compression.",
                   report.bytes());
  builder.AddGauge("gyre_store_sound",
                   "1 unless this node's store is unwritable, corrupt, or being repaired.",
                   report.is_healthy());
  size_t lagging_replica_count = 0;
  for (const pb::NodeStatus::ReplicaLag& entry : report.replica_lags())
    lagging_replica_count += entry.range_count();
  builder.AddGauge("gyre_replicas_behind",
                   "Replicas of the ranges that this node repairs which may lack recent writes.",
                   lagging_replica_count);
  builder.AddCounter("gyre_repairs_total", "Items on which this node found replicas to differ.",
                     cluster.repair_count);
  builder.AddCounter("gyre_purges_total", "Tombstones that this node purged from all replicas.",
                     cluster.purge_count);
}

void AddTransferMetrics(const MetricsSnapshot::ClusterMetrics& cluster, MetricsBuilder& builder) {
  const membership::Ring& ring = *cluster.ring;
  const pb::RebalanceProgress& reported = cluster.report.progress();
  const bool is_current = !ring.IsStable() && reported.epoch() == ring.GetEpoch();
  const pb::RebalanceProgress& progress =
      is_current ? reported : pb::RebalanceProgress::default_instance();
  builder.AddGauge("gyre_rebalancing", "1 while a ring change runs or is queued.",
                   !ring.IsStable() || ring.HasPendingChanges());
  builder.AddGauge(
      "gyre_transfer_ranges_left", "Ranges that this node has yet to fetch in this phase.",
      progress.is_done() ? 0 : progress.total_range_count() - progress.done_range_count());
  builder.AddGauge("gyre_transfer_received_bytes",
                   "Bytes that this node has fetched in this phase.", progress.bytes());
  builder.AddGauge("gyre_transfer_stalled_seconds",
                   "Time since this node's transfer last made progress.",
                   ToSeconds(Duration(progress.stalled_micros())));
}

void AddStoreMetrics(const storage::StorageStats& store, MetricsBuilder& builder) {
  builder.AddGauge("gyre_rocksdb_file_bytes", "Size of the live SST files.", store.file_bytes);
  builder.AddGauge("gyre_rocksdb_memtable_bytes", "Size of the memtables.", store.memtable_bytes);
  builder.AddGauge("gyre_rocksdb_block_cache_bytes", "Memory used by the block cache.",
                   store.block_cache_bytes);
  builder.AddGauge("gyre_rocksdb_level0_files", "Files of records at level 0.",
                   store.level0_file_count);
  builder.AddGauge("gyre_rocksdb_pending_compaction_bytes",
                   "Bytes that compaction has yet to rewrite.", store.pending_compaction_bytes);
  builder.AddGauge("gyre_rocksdb_running_compactions", "Compactions running now.",
                   store.running_compaction_count);
  builder.AddGauge("gyre_rocksdb_stalled", "1 while writes are stalled for compaction.",
                   store.is_write_stalled);
  builder.AddGauge("gyre_disk_bytes", "Size of the data directory's file system.",
                   store.disk_bytes);
  builder.AddGauge("gyre_disk_free_bytes", "Space available on the data directory's file system.",
                   store.disk_free_bytes);
}

void AddProcessMetrics(MetricsBuilder& builder) {
  builder.AddGauge("gyre_clock_seconds", "This node's wall clock, since 1970.",
                   ToSeconds(std::chrono::system_clock::now().time_since_epoch()));
  builder.AddCounter("gyre_log_lines_dropped_total",
                     "Log lines dropped because standard error was blocked or failing.",
                     GetDroppedLogLineCount());
  builder.AddCounter("process_cpu_seconds_total", "User and system CPU time.",
                     static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  if (size_t total_pages = 0, resident_pages = 0;
      std::ifstream("/proc/self/statm") >> total_pages >> resident_pages) {
    builder.AddGauge("process_resident_memory_bytes", "Resident memory.",
                     resident_pages * getpagesize());
  }
}

}  // namespace

std::string FormatMetrics(const MetricsSnapshot& snapshot, bool is_ready,
                          const security::TlsFiles* tls) {
  const auto& cluster = snapshot.cluster;
  MetricsBuilder builder;
  builder.AddGauge(
      "gyre_info", "Always 1. The labels identify this node.", 1,
      {{"node_id", membership::FormatId(snapshot.id)},
       {"cluster_id", cluster ? membership::FormatId(cluster->ring->GetState().cluster_id()) : ""},
       {"version", GYRE_VERSION}});
  builder.AddGauge("gyre_ready", "1 while /readyz reports that the node is ready.", is_ready);
  AddRequestMetrics(snapshot, builder);
  if (cluster) {
    AddRingMetrics(*cluster, builder);
    AddDataMetrics(*cluster, builder);
    AddTransferMetrics(*cluster, builder);
  }
  AddStoreMetrics(snapshot.store, builder);
  AddProcessMetrics(builder);
  if (tls != nullptr) {
    builder.AddGauge("gyre_certificate_expiry_timestamp_seconds",
                     "Earliest expiry in the chain of the certificate in use.",
                     ToSeconds(tls->GetMaterial()->expiry.time_since_epoch()));
    builder.AddGauge("gyre_tls_files_usable", "0 while the TLS files on disk are invalid.",
                     tls->AreFilesValid());
  }
  return builder.FormatText();
}

}  // namespace gyre::http
