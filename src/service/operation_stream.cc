#include "src/service/operation_stream.h"

#include <algorithm>

namespace gyre::service {

using security::RequiredPermission;

// Operations that complete at once never fill the window, and would otherwise block the loop.
constexpr size_t kImmediateResultsMax = 512;

absl::Status OperationStream::AdmitBatch(bool is_read_only, size_t request_bytes) {
  const absl::Status status = session_.CheckPreconditions(RequiredPermission::RequireAnyGrant());
  const auto kind = is_read_only ? AdmissionController::kRead : AdmissionController::kWrite;
  return !status.ok() || session_.HasCapacity({kind, request_bytes})
             ? status
             : session_.RejectAsOverloaded();
}

void OperationStream::AdmitStream() {
  Reauthorize();
  if (session_.shard_.IsDraining()) Close(ShardService::MakeStoppingError());
  if (const absl::Status status = session_.CheckMemory(0); !status.ok()) Close(status);
}

void OperationStream::Reauthorize() {
  if (const absl::Status status = session_.Authenticate(); !status.ok()) Close(status);
}

void OperationStream::Close(const absl::Status& status) {
  if (!close_status_) close_status_ = status;
  progress_.NotifyAll();
}

bool OperationStream::TryStartOperation(uint64_t tag, OperationRequest& request) {
  const Session::ResourceEstimate estimate = session_.EstimateResources(request);
  if (close_status_ || immediate_result_count_ >= kImmediateResultsMax || !HasCapacity(estimate))
    return false;
  const size_t initial_in_flight_bytes = in_flight_bytes_;
  StartOperation(tag, request, estimate);
  if (in_flight_bytes_ <= initial_in_flight_bytes) ++immediate_result_count_;
  return true;
}

Task<> OperationStream::WaitAndStartOperation(uint64_t tag, OperationRequest& request,
                                              size_t unread_bytes) {
  if (std::exchange(immediate_result_count_, 0) >= kImmediateResultsMax) {
    co_await Sleep(loop_, 1us);
    if (TryStartOperation(tag, request)) co_return;
  }
  while (!close_status_ && CanWait()) {
    {
      const AdmissionController::MemoryReservation unread(session_.admission_, nullptr,
                                                          unread_bytes);
      co_await WaitForProgress();
    }
    if (TryStartOperation(tag, request)) co_return;
  }
  if (close_status_) co_return;

  // A stream that cannot pause may exceed its window, up to its client's admission limit.
  const Session::ResourceEstimate estimate = session_.EstimateResources(request);
  if (policy_ == OverloadPolicy::kWait ||
      (request.kind ? session_.HasCapacity(estimate) : HasMemoryForImmediateResult())) {
    co_return StartOperation(tag, request, estimate);
  }
  const absl::Status rejection = session_.RejectAsOverloaded();
  // A queued rejection also uses memory.
  HasMemoryForImmediateResult() ? CompleteOperation(tag, request.kind, MakeError(rejection))
                                : Close(rejection);
}

bool OperationStream::HasCapacity(Session::ResourceEstimate estimate) const {
  return in_flight_bytes_ + unsent_bytes_ < session_.shard_.GetOptions().window_bytes &&
         session_.HasCapacity(estimate);
}

bool OperationStream::CanWait() const {
  if (!CanProgress()) return false;
  return policy_ == OverloadPolicy::kWait || !session_.IsMemoryScarce();
}

bool OperationStream::HasMemoryForImmediateResult() const {
  return unsent_bytes_ < session_.shard_.GetOptions().window_bytes &&
         session_.HasMemoryForResult(unsent_bytes_);
}

void OperationStream::StartOperation(uint64_t tag, OperationRequest& request,
                                     Session::ResourceEstimate estimate) {
  if (!request.kind) {
    const absl::Status status = session_.HandleProbe(request);
    return CompleteOperation(tag, std::nullopt,
                             status.ok() ? Result<ItemResult>() : MakeError(status));
  }
  absl::StatusOr<ItemOperation> operation = session_.AuthorizeAndResolve(request);
  if (!operation.ok()) return CompleteOperation(tag, request.kind, MakeError(operation.status()));
  operations_.Spawn(ExecuteInKeyOrder(tag, *std::move(operation), estimate));
}

Task<> OperationStream::ExecuteInKeyOrder(uint64_t tag, ItemOperation operation,
                                          Session::ResourceEstimate estimate) {
  const size_t cost = ThroughputEstimator::ComputeCost(
      operation.GetSizeBytes() +
      (operation.CanReturnValue() ? value_size_estimator_.GetEstimatedBytes() : 0));
  in_flight_bytes_ += cost;
  Result<ItemResult> result;
  {
    Session::Permit permit =
        session_.AcquirePermit(estimate, operation.CanReturnValue(), /*is_paced=*/false);
    Session::ExcessReservation excess(session_, estimate.bytes);
    operation.memory_reserver = &excess;
    QueueEntry entry{{}, operation, session_.MakeOperationContext(), AsyncConditionVariable(loop_)};
    queues_.PushBack(storage::ComputeHash(operation.key), entry);
    // `entry.context` adds the operation timeout, which restarts when the predecessor succeeds. So
    // only the session's context ends the wait.
    if (!CanStart(entry)) co_await entry.ready.Wait(session_.context_);

    absl::Status status;
    if (entry.context.IsExpired(loop_.GetTime())) {
      status = absl::UnavailableError(
          "the request expired while waiting for earlier operations on the item");
    } else if (!permit.ticket.HasStarted()) {
      status = co_await session_.WaitForStart(permit, entry.context);
    }
    if (!status.ok()) {
      result = MakeError(status);
    } else {
      entry.has_started = true;
      UpdateSuccessor(entry, entry.context.deadline);
      result = co_await session_.shard_.GetCoordinator().ExecuteOperation(operation, entry.context);
    }
    queues_.Remove(entry);
    // Time spent behind successful operations does not count against the operation timeout.
    if (entry.next != nullptr)
      UpdateSuccessor(entry, (result ? session_.MakeOperationContext() : entry.context).deadline);
    session_.RecordCompletion(permit, operation, result);
  }
  if (operation.CanReturnValue())
    value_size_estimator_.RecordSample(result ? result->CountBytes() : 0);
  in_flight_bytes_ -= cost;
  CompleteOperation(tag, operation.kind, std::move(result));
}

// The started entries of a queue are its first ones, and the coordinator keeps them in order.
bool OperationStream::CanStart(const QueueEntry& entry) const {
  return entry.previous == nullptr ||
         (entry.previous->has_started && session_.shard_.GetCoordinator().IsOrderPreserved(
                                             entry.previous->operation, entry.operation));
}

void OperationStream::UpdateSuccessor(const QueueEntry& entry, Time deadline) const {
  QueueEntry* successor = entry.next;
  if (successor == nullptr || successor->has_started) return;
  successor->context.deadline = std::max(successor->context.deadline, deadline);
  if (CanStart(*successor)) successor->ready.NotifyAll();
}

void OperationStream::CompleteOperation(uint64_t tag, std::optional<ItemOperation::Kind> kind,
                                        Result<ItemResult>&& result) {
  // A batch returns every result, and omits the values that do not fit.
  if (kind && policy_ == OverloadPolicy::kPauseOrReject)
    session_.RejectOversizedResult(*kind, result);
  on_complete_(tag, kind, result);
  progress_.NotifyAll();
}

}  // namespace gyre::service
