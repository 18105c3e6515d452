#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/history/history.h"
#include "tests/simulation/cluster.h"

namespace gyre::sim {

// Each weight is the relative frequency of one kind of operation.
struct WorkloadMix {
  int get_weight = 4;
  int put_weight = 3;
  int delete_weight = 1;
  int conditional_weight = 0;
  int increment_weight = 0;
  int scan_weight = 0;
  // Writes at level ONE, to a separate key that is checked only for convergence.
  int level_one_put_weight = 0;
  // The fraction of writes with a TTL. Requires correct clocks on a majority of every range's
  // replicas.
  double ttl_ratio = 0;

  size_t item_count = 4;
  size_t client_count = 3;
  Duration think_time_max = 50ms;
  // The fraction of operations with a timeout of 1 to 20 ms, which can leave them partially
  // applied.
  double short_timeout_ratio = 0;
  // The fraction of calls that are cancelled within 20 ms.
  double cancel_ratio = 0;
  // The fraction of calls that are a batch or a stream of several operations on one item.
  double stream_ratio = 0;

  int SumItemWeights() const {
    return get_weight + put_weight + delete_weight + conditional_weight + increment_weight;
  }
};

CallLimits DrawCallLimits(Scheduler& scheduler, const WorkloadMix& mix);

// Clients that access a few items through random nodes, and record each item's history.
class SimWorkload {
 public:
  SimWorkload(SimCluster& cluster, WorkloadMix mix);

  // Waits for the operations in flight.
  void StopClients();
  // Reads every item once more, and then checks every history. Requires a healthy cluster.
  std::optional<std::string> CheckHistories();

  size_t GetSuccessCount() const { return success_count_; }
  size_t GetFailureCount() const { return failure_count_; }

 private:
  struct TrackedItem {
    std::string key;
    std::vector<history::HistoryEvent> events = {};
    // The last value and version that any client observed, which conditional writes expect.
    history::Value value = {};
    storage::Timestamp version = {};
  };

  struct PlannedOperation {
    ItemOperation operation;
    history::HistoryEvent event;
  };

  void ScheduleNextOperation();
  void StartNextCall();
  PlannedOperation DrawOperation(const TrackedItem& item);
  void RunStream(TrackedItem& item);
  void RecordResult(TrackedItem& item, const PlannedOperation& planned,
                    const Result<ItemResult>& result);
  void RecordEvent(TrackedItem& item, history::HistoryEvent event,
                   const Result<ItemResult>& result);
  // `key_range` contains the keys that no earlier page has covered.
  void RunScan(const service::PageRequest& request, const storage::KeyRange& key_range,
               int remaining_page_count);

  int64_t GetTimeMicros() const { return cluster_.scheduler.GetTime().count(); }

  SimCluster& cluster_;
  Scheduler& scheduler_;
  const WorkloadMix mix_;
  std::vector<TrackedItem> items_;
  int64_t value_count_ = 0;
  size_t active_client_count_ = 0;
  bool is_stream_open_ = false;
  bool is_stopping_ = false;
  size_t success_count_ = 0;
  size_t failure_count_ = 0;
};

}  // namespace gyre::sim
