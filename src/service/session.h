#pragma once

#include <memory>
#include <optional>
#include <string>

#include "src/service/requests.h"
#include "src/service/shard_service.h"
#include "src/service/transaction_request.h"

namespace gyre::service {

// The entry point of the service layer for one client call or stream. It authorizes, validates and
// admits requests, passes them to the coordinator, and records their metrics. OperationStream adds
// per-key ordering. Confined to the loop of its ShardService, and must outlive its tasks.
class Session {
 public:
  using ClientPtr = std::shared_ptr<AdmissionController::ClientUsage>;

  // All sessions of a connection share its `client`. When `context` expires, operations
  // that have not been sent to a replica fail as not applied.
  Session(ShardService& shard, ClientPtr client, security::Principal principal,
          RequestContext context);
  Session(const Session&) = delete;

  // Checks that the principal has at least one grant. Needs no request, so call it before reading
  // one.
  absl::Status Authenticate();
  // Rejects the call unless the client may hold `request_bytes` more memory. Call it before
  // parsing.
  absl::Status CheckMemory(size_t request_bytes);
  // Rejects the call if the node would not admit even a minimal operation, which spares decoding
  // it.
  absl::Status CheckCapacity(bool is_write);
  // Lets the node abort stalled transfers, as a rejection does.
  void RecordMemoryShortage() { admission_.RecordRejection(loop_.GetTime()); }
  // Counts a rejection, and returns RESOURCE_EXHAUSTED.
  absl::Status RejectAsOverloaded();

  // These return RESOURCE_EXHAUSTED if the node is overloaded. `request.kind` must be set.
  Task<Result<ItemResult>> ExecuteOperation(OperationRequest request);
  Task<Result<Page>> ReadPage(PageRequest request);
  Task<Result<TransactionResult>> ExecuteTransaction(TransactionRequest request);

  // Sets the memory that the front end holds for the request and for unsent results.
  void SetReservedBytes(size_t bytes) { reservation_.SetBytes(kOverheadBytes + bytes); }
  // Sets the memory of input that has not been parsed. Returns false if that exceeds what the
  // client may hold.
  bool SetInputBytes(size_t bytes);
  bool HasMemoryForRequest(size_t bytes) const {
    return admission_.HasMemory(client_usage_, bytes);
  }
  // A result may be much larger than its estimate, so it is checked separately.
  bool HasMemoryForResult(size_t bytes) const;

  Loop& GetLoop() const { return loop_; }
  const security::Principal& GetPrincipal() const { return principal_; }
  const RequestContext& GetContext() const { return context_; }
  // Returns the cluster's protocol, which is 1 until the node has a ring.
  uint32_t GetProtocol() const { return shard_.GetProtocol(); }
  bool IsMemoryScarce() const { return admission_.IsOverHalfFull(client_usage_.bytes); }

 private:
  friend class OperationStream;

  using ResourceEstimate = AdmissionController::ResourceEstimate;

  // An admitted operation, which must not execute before its ticket has started.
  struct Permit {
    AdmissionController::AdmissionPermit admission;
    FairScheduler::Ticket ticket;
  };

  // The memory that a request turns out to need beyond `estimated_bytes`, which its permit has.
  class ExcessReservation final : public replication::MemoryReserver {
   public:
    ExcessReservation(Session& session, size_t estimated_bytes)
        : session_(session), estimated_bytes_(estimated_bytes) {}

    absl::Status ReserveBytes(size_t bytes) override;
    size_t GetPeakBytes() const { return peak_bytes_; }

   private:
    Session& session_;
    const size_t estimated_bytes_;
    size_t peak_bytes_ = 0;
    std::optional<AdmissionController::MemoryReservation> reservation_;
  };

  // The front end's memory overhead for each call.
  static constexpr size_t kOverheadBytes = size_t{4} << 10;

  // Checks authorization, the node's availability and the context, and counts a rejection.
  absl::Status CheckPreconditions(const security::RequiredPermission& permission);
  absl::StatusOr<ItemOperation> AuthorizeAndResolve(OperationRequest& request);
  absl::Status AuthorizeTransaction(const TransactionRequest& request);
  // Answers a probe, by which a client tests whether this node can serve. No metric counts it.
  absl::Status HandleProbe(const OperationRequest& request) const;

  ResourceEstimate EstimateResources(const OperationRequest& request) const;
  bool HasCapacity(ResourceEstimate estimate) const {
    return admission_.HasCapacity(client_usage_, estimate, loop_.GetTime(), context_.deadline);
  }
  Permit AcquirePermit(ResourceEstimate estimate, bool can_return_value, bool is_paced) {
    return {{admission_, client_usage_, estimate, loop_.GetTime()},
            {shard_.GetScheduler(),
             client_usage_.flow,
             {ThroughputEstimator::ComputeCost(estimate.bytes), is_paced,
              can_return_value ? &client_usage_.value_size_estimator : nullptr}}};
  }
  // Waits until the ticket of `permit` starts. Returns an error if `context` expires first.
  Task<absl::Status> WaitForStart(Permit& permit, RequestContext context) const;
  // The client's memory, apart from its operations and this session, which their windows bound.
  size_t CountOtherSessionBytes() const;

  // Replaces `result` with an overload error if the operation changed nothing, and there is not
  // enough memory for its record.
  void RejectOversizedResult(ItemOperation::Kind kind, Result<ItemResult>& result);

  // Returns the context for an operation that starts now.
  RequestContext MakeOperationContext() const {
    return context_.LimitDeadline(loop_.GetTime() + shard_.GetOptions().operation_timeout);
  }
  // Updates the metrics and the estimates of admission control. `item_key` may be empty.
  void RecordCompletion(Permit& permit, node::RequestMetrics::RequestKind kind,
                        node::RequestMetrics::ResultKind result_kind, std::string_view item_key);
  void RecordCompletion(Permit& permit, const ItemOperation& operation,
                        const Result<ItemResult>& result);

  ShardService& shard_;
  Loop& loop_;
  AdmissionController& admission_;
  const ClientPtr client_;
  const security::Principal principal_;
  const RequestContext context_;
  AdmissionController::ClientUsage& client_usage_;
  AdmissionController::MemoryReservation reservation_;
  AdmissionController::MemoryReservation input_reservation_;
};

}  // namespace gyre::service
