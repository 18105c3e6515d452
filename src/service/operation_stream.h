#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "runtime/keyed_queue.h"
#include "runtime/synchronization.h"
#include "src/service/session.h"

namespace gyre::service {

// Executes the operations of one batch or stream concurrently, except that operations on the same
// item take effect in submission order. Its window, the memory of unfinished operations and unsent
// results, is bounded by ServiceOptions::window_bytes. Destroy it only when IsIdle().
class OperationStream {
 public:
  enum class OverloadPolicy {
    // Operations wait for capacity. For a batch, which is admitted as a whole.
    kWait,
    // Operations wait only while the node can afford to buffer the unread input, and are otherwise
    // rejected. For a stream, which the client may keep open indefinitely.
    kPauseOrReject,
  };
  // Called once for each operation, possibly from within the call that starts it. `tag` is the
  // number with which the front end started it, and `kind` is that of the request.
  using CompletionCallback = std::move_only_function<void(
      uint64_t tag, std::optional<ItemOperation::Kind> kind, Result<ItemResult>&)>;

  OperationStream(Session& session, OverloadPolicy policy, CompletionCallback on_complete)
      : session_(session),
        loop_(session.GetLoop()),
        policy_(policy),
        on_complete_(std::move(on_complete)),
        progress_(loop_) {}

  // For kWait: authorizes and admits a whole batch that takes `request_bytes` of memory.
  absl::Status AdmitBatch(bool is_read_only, size_t request_bytes);
  // For kPauseOrReject: closes the stream unless the node can take another one.
  void AdmitStream();
  // Closes the stream if its principal has no grant left, for example after a revocation.
  void Reauthorize();

  // Starts `request` and returns true, unless that would exceed the window or the client's limit,
  // or the stream must yield to the event loop.
  bool TryStartOperation(uint64_t tag, OperationRequest& request);
  // Applies the overload policy after TryStartOperation has failed. The front end holds
  // `unread_bytes` of input meanwhile. Drops `request` if the stream is closed first.
  Task<> WaitAndStartOperation(uint64_t tag, OperationRequest& request, size_t unread_bytes);

  // Results that the client has yet to receive count against the window.
  void AddUnsentBytes(size_t bytes) { session_.SetReservedBytes(unsent_bytes_ += bytes); }
  void RemoveUnsentBytes(size_t bytes) {
    session_.SetReservedBytes(unsent_bytes_ -= bytes);
    progress_.NotifyAll();
  }

  // Started operations still complete. Only the first status is kept.
  void Close(const absl::Status& status);
  const std::optional<absl::Status>& GetCloseStatus() const { return close_status_; }
  bool IsIdle() const { return in_flight_bytes_ == 0; }
  // Whether an operation in flight or an unsent result will end a WaitForProgress.
  bool CanProgress() const { return !IsIdle() || unsent_bytes_ > 0; }
  // Resumes after the next completion, RemoveUnsentBytes or Close.
  AsyncConditionVariable::Waiter WaitForProgress() { return progress_.Wait(); }

 private:
  struct QueueEntry : KeyedQueueHook<QueueEntry> {
    const ItemOperation& operation;
    RequestContext context;
    AsyncConditionVariable ready;
    bool has_started = false;
  };

  bool HasCapacity(Session::ResourceEstimate estimate) const;
  bool CanWait() const;
  // For a result that requires no execution, such as a rejection or the result of a probe.
  bool HasMemoryForImmediateResult() const;
  void StartOperation(uint64_t tag, OperationRequest& request, Session::ResourceEstimate estimate);
  Task<> ExecuteInKeyOrder(uint64_t tag, ItemOperation operation,
                           Session::ResourceEstimate estimate);
  bool CanStart(const QueueEntry& entry) const;
  // Extends the deadline of the waiting successor of `entry` to at least `deadline`, and resumes it
  // if it can start.
  void UpdateSuccessor(const QueueEntry& entry, Time deadline) const;
  void CompleteOperation(uint64_t tag, std::optional<ItemOperation::Kind> kind,
                         Result<ItemResult>&& result);

  Session& session_;
  Loop& loop_;
  const OverloadPolicy policy_;
  CompletionCallback on_complete_;
  AsyncConditionVariable progress_;
  KeyedQueue<QueueEntry> queues_;  // By the hash of the item key.
  // The memory that unfinished operations hold or are expected to return.
  size_t in_flight_bytes_ = 0;
  size_t unsent_bytes_ = 0;
  size_t immediate_result_count_ = 0;  // Since the last WaitAndStartOperation.
  // Starts high, because an overestimate only causes a short wait.
  SizeEstimator value_size_estimator_{size_t{512} << 10};
  std::optional<absl::Status> close_status_;
  TaskScope operations_;
};

}  // namespace gyre::service
