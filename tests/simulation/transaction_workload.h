#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "tests/history/serializability.h"
#include "tests/simulation/workload.h"

namespace gyre::sim {

// Clients that mix transactions with operations on single items, with and without request ids, and
// record one history over all items. They retry an id through other nodes, also concurrently and
// after it has been answered.
class TransactionWorkload {
 public:
  // `mix` supplies the limits, the TTLs and the pace. With `are_most_clocks_correct`, a current id
  // must not be rejected for its time.
  TransactionWorkload(SimCluster& cluster, const WorkloadMix& mix, bool are_most_clocks_correct);

  // These are as in SimWorkload.
  void StopClients();
  std::optional<std::string> CheckHistories();
  size_t GetSuccessCount() const { return success_count_; }
  size_t CountUnknownOutcomes() const;

 private:
  using TransactionResult = replication::TransactionResult;

  // All calls of one request.
  struct Request {
    history::TransactionEvent event;
    replication::Transaction transaction = {};
    bool is_single_operation = false;
    bool is_scan = false;
    int remaining_retry_count = 0;
    int running_call_count = 0;
    bool may_have_applied = false;
    bool has_released_client = false;
    std::optional<std::string> outcome = {};
  };

  void ScheduleNextRequest();
  void DrawRequest(Request& request);
  void AddStep(Request& request, bool is_else, size_t item, history::HistoryEvent::EventKind kind);
  history::HistoryEvent::EventKind DrawWriteKind();
  void StartCall(Request& request, CallLimits limits);
  void HandleResult(Request& request, const Result<TransactionResult>& result);
  void RecordOutcome(Request& request, const TransactionResult& result);
  int64_t GetTimeMicros() const { return scheduler_.GetTime().count(); }

  SimCluster& cluster_;
  Scheduler& scheduler_;
  const WorkloadMix mix_;
  const bool are_most_clocks_correct_;
  const double transaction_ratio_;
  const double request_id_ratio_;
  const double delete_ratio_;
  std::vector<std::string> keys_;
  std::vector<history::Value> last_seen_values_;
  std::deque<Request> requests_;
  int64_t value_count_ = 0;
  size_t active_client_count_;
  size_t running_call_count_ = 0;
  size_t success_count_ = 0;
  bool is_stopping_ = false;
};

}  // namespace gyre::sim
