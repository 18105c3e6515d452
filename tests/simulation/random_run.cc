#include "tests/simulation/random_run.h"

#include "tests/simulation/nemesis.h"
#include "tests/simulation/transaction_workload.h"
#include "tests/simulation/workload.h"

namespace gyre::sim {
namespace {

template <typename T>
T PickRandom(Scheduler& scheduler, std::initializer_list<T> choices) {
  return choices.begin()[scheduler.DrawBelow(choices.size())];
}

ClusterConfig DrawClusterConfig(uint64_t seed, bool is_churn_enabled) {
  Scheduler scheduler(~seed);
  if (is_churn_enabled) return {seed, PickRandom<size_t>(scheduler, {3, 4, 5}), 3};
  return {seed, PickRandom<size_t>(scheduler, {1, 2, 3, 3, 3, 3, 4, 4, 4, 5}),
          PickRandom<uint32_t>(scheduler, {1, 2, 3, 3, 3, 3, 3, 3, 3, 5})};
}

replication::ReplicationOptions DrawReplicationOptions(Scheduler& scheduler) {
  return {.cache_bytes = PickRandom<size_t>(scheduler, {512, 8192}),
          .timestamp_slot_count = PickRandom<size_t>(scheduler, {1, 64}),
          .unsynced_bytes_max = PickRandom<size_t>(scheduler, {200, 1 << 20, 1 << 20}),
          .reply_bytes_max = PickRandom<size_t>(scheduler, {100, 1 << 20, 1 << 20}),
          .tombstone_gc_interval =
              PickRandom<Duration>(scheduler, {5ms, 60ms, 200ms, 200ms, 600ms, 2s}),
          .scrub_period = PickRandom<Duration>(scheduler, {10s, 24h}),
          .request_retention = PickRandom<Duration>(scheduler, {200ms, 1s, 4s}),
          .range_stats_interval = 500ms,
          .tombstone_run_cost_min = PickRandom<size_t>(scheduler, {1, 2, 128}),
          .ranges_per_chunk = PickRandom<size_t>(scheduler, {5, 16, 16}),
          .page_bytes_max = PickRandom<size_t>(scheduler, {1, 4096}),
          .file_bytes_max = PickRandom<size_t>(scheduler, {1, 300, 4096})};
}

WorkloadMix DrawWorkloadMix(Scheduler& scheduler) {
  const auto draw_weight = [&](int weight_max) {
    return scheduler.DrawBernoulli(0.4) ? 0 : 1 + static_cast<int>(scheduler.DrawBelow(weight_max));
  };
  return {.get_weight = 1 + static_cast<int>(scheduler.DrawBelow(6)),
          .put_weight = draw_weight(5),
          .delete_weight = draw_weight(4),
          .conditional_weight = draw_weight(4),
          .increment_weight = draw_weight(4),
          .scan_weight = draw_weight(1),
          .level_one_put_weight = scheduler.DrawBernoulli(0.1) ? 1 : 0,
          .ttl_ratio = scheduler.DrawBernoulli(0.25) ? 0.3 : 0,
          .item_count = PickRandom<size_t>(scheduler, {1, 2, 4, 8, 16}),
          .client_count = 2 + scheduler.DrawBelow(6),
          .think_time_max = PickRandom<Duration>(scheduler, {20ms, 60ms, 200ms}),
          .short_timeout_ratio = PickRandom<double>(scheduler, {0.05, 0.3}),
          .cancel_ratio = PickRandom<double>(scheduler, {0, 0.05, 0.15}),
          .stream_ratio = PickRandom<double>(scheduler, {0, 0.1, 0.5})};
}

// A new node cannot identify its cluster if all of its --join addresses disappear before
// responding. It reports the addresses that it waits for, and an operator supplies a new list,
// which this function simulates. Returns false if there is no such node.
bool ReseedUnjoinedNodes(SimCluster& cluster) {
  const auto is_unavailable = [&](const std::string& address) {
    return std::ranges::none_of(cluster.GetRunningHosts(), [&](const Host* host) {
      return host->address == address && host->IsServing();
    });
  };
  bool is_any_reseeded = false;
  for (Host* host : cluster.GetRunningHosts()) {
    if (host->IsServing() || !std::ranges::all_of(host->options.seeds, is_unavailable)) continue;
    for (const Host& other : cluster.hosts) host->options.seeds.push_back(other.address);
    host->CrashNode();
    host->StartNode();
    is_any_reseeded = true;
  }
  return is_any_reseeded;
}

SimulationResult RunWorkload(SimCluster& cluster, Nemesis& nemesis, auto&& workload) {
  Scheduler& scheduler = cluster.scheduler;
  const Duration fault_interval_max = PickRandom<Duration>(scheduler, {100ms, 300ms, 600ms});
  nemesis.InjectFaults(scheduler.DrawDuration(1s, 4s), fault_interval_max);
  nemesis.ClearFaults();
  scheduler.RunFor(200ms);
  workload.StopClients();

  SimulationResult result{cluster.RunUntilConverged()};
  if (result.failure && ReseedUnjoinedNodes(cluster)) result.failure = cluster.RunUntilConverged();
  if (!result.failure) result.failure = workload.CheckHistories();
  result.success_count = workload.GetSuccessCount();
  result.epoch_count = cluster.GetLatestRing() == nullptr ? 0 : cluster.GetLatestRing()->GetEpoch();
  result.fingerprint = scheduler.DrawRandom();
  return result;
}

}  // namespace

SimulationResult RunRandomSimulation(uint64_t seed, bool verbose) {
  const bool is_churn_enabled = seed % 2 == 0;
  SimCluster cluster(DrawClusterConfig(seed, is_churn_enabled));
  Scheduler& scheduler = cluster.scheduler;
  cluster.replication_options = DrawReplicationOptions(scheduler);
  cluster.service_options = {PickRandom<size_t>(scheduler, {1, 1 << 24, 1 << 24}),
                             PickRandom<Duration>(scheduler, {1s, 5s})};
  cluster.rollback_check_timeout = PickRandom<Duration>(scheduler, {1ms, 20ms, 200ms});
  const bool is_upgrade_enabled = scheduler.DrawBernoulli(0.15);
  if (is_upgrade_enabled) --cluster.protocol;
  if (!cluster.BootstrapCluster()) return {"timed out bootstrapping the cluster"};

  const WorkloadMix mix = DrawWorkloadMix(scheduler);
  const bool is_single_clock_skewed = mix.ttl_ratio > 0 || scheduler.DrawBernoulli(0.5);
  Nemesis nemesis(cluster, {.is_single_clock_skewed = is_single_clock_skewed,
                            .is_churn_enabled = is_churn_enabled,
                            .is_upgrade_enabled = is_upgrade_enabled,
                            .verbose = verbose});
  if (seed % 4 >= 2)
    return RunWorkload(cluster, nemesis, TransactionWorkload(cluster, mix, is_single_clock_skewed));
  return RunWorkload(cluster, nemesis, SimWorkload(cluster, mix));
}

}  // namespace gyre::sim
