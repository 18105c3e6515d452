#pragma once

// Internal to the library.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include <utility>
#include <vector>

#include "gyre/v1/kv.pb.h"
#include "runtime/backoff.h"
#include "runtime/throughput_estimator.h"
#include "src/client/client.h"

namespace gyre::client {

using Clock = std::chrono::steady_clock;

inline ThroughputEstimator::Micros ToMicros(Clock::duration time) {
  return std::chrono::ceil<ThroughputEstimator::Micros>(time);
}
inline ThroughputEstimator::Micros ToMicros(Clock::time_point time) {
  return ToMicros(time.time_since_epoch());
}

// The state of one user call, from submission to callback. Objects are reused, so that a steady
// load allocates no memory for requests.
struct Operation {
  // Each sets the request and the fields derived from it, and `last_error` if an argument is
  // invalid.
  void SetGet(const Key& key, const CallOptions& options);
  void SetPut(const Key& key, std::string_view value, const PutOptions& options);
  void SetDelete(const Key& key, const DeleteOptions& options);
  void SetIncrement(const Key& key, int64_t delta, const IncrementOptions& options);
  void SetTouch(const Key& key, const TouchOptions& options);
  void SetTransact(const Transaction& transaction, const TransactOptions& options);
  void SetQuery(std::string_view key, const QueryOptions& options);
  void SetScan(const ScanOptions& options);

  uint64_t GetId() const { return request.id(); }
  Clock::duration GetTimeout() const { return deadline - started_at; }
  size_t GetCost() const { return ThroughputEstimator::ComputeCost(bytes); }
  bool IsUnary() const { return unary_request.index() != 0; }
  bool IsScan() const { return std::holds_alternative<v1::ScanRequest>(unary_request); }
  bool IsWrite() const { return IsUnary() ? is_transaction_write : !request.has_get(); }
  // Returns true for a write of one item that needs a Paxos round.
  bool IsReadModifyWrite() const;
  // Requires IsWrite(). The id is empty if there is none.
  std::string& GetRequestId();
  bool HasRequestId() { return IsWrite() && !GetRequestId().empty(); }
  // Call it before a write with a request id is retried although it may have been applied.
  void RecordUnknownOutcome(Clock::time_point now) {
    if (!std::exchange(may_have_applied, true)) retry_window_start = now;
  }
  // Returns true if this and `other` are gets that one request can serve.
  bool CanCoalesceWith(const Operation& other) const;

  // Each runs the callback. DeliverResult moves the strings out of its argument.
  void DeliverResult(v1::Result& result);
  void DeliverResult(v1::QueryResponse& response);
  void DeliverResult(v1::ScanResponse& response);
  void DeliverResult(v1::TransactResponse& response);
  void DeliverError(const absl::Status& status);

  // Set by the caller.
  std::variant<Callback<GetResult>, Callback<PutResult>, Callback<DeleteResult>,
               Callback<IncrementResult>, Callback<Page>, Callback<TransactResult>>
      done;
  v1::Operation request;  // A unary call uses only its id.
  std::variant<std::monostate, v1::QueryRequest, v1::ScanRequest, v1::TransactRequest>
      unary_request;
  bool is_transaction_write = false;
  // A node that predates request ids would ignore part of the request.
  bool needs_request_id_protocol = false;
  uint64_t token = 0;  // The key's position on the ring.
  uint64_t item_hash = 0;
  size_t bytes = 0;  // The total size of the names and the value.
  CallOptions options;
  // The error of the last attempt. If the caller sets it, the operation fails without being sent.
  absl::Status last_error;

  // Set by the dispatcher, as is the request's id, which increases in call order.
  Clock::time_point started_at;
  Clock::time_point deadline;
  Clock::time_point retry_window_start;
  Clock::time_point retry_at;
  Clock::time_point sent_at;
  size_t attempt_count = 0;
  ExponentialBackoff retry_backoff{std::chrono::milliseconds(1), std::chrono::milliseconds(256),
                                   /*factor=*/4};
  bool has_generated_id = false;
  bool may_have_applied = false;    // In an earlier attempt, which had the same request id.
  bool is_order_tracked = false;    // Counted by KeyOrderTracker while in flight.
  bool in_client_backlog = false;   // Counted in the dispatcher's backlog.
  bool in_channel_backlog = false;  // Counted in its channel's backlog.
  // Later gets that share this operation's result.
  std::vector<std::unique_ptr<Operation>> coalesced_reads;

 private:
  void SetBatchEntry(const Batch::BatchEntry& entry);
  void AddBranch(std::string_view name, const Batch& batch,
                 google::protobuf::RepeatedPtrField<v1::Operation>& operations);
  void AddCondition(const Transaction::Condition& condition, v1::Condition& message);
};

using OperationPtr = std::unique_ptr<Operation>;

}  // namespace gyre::client
