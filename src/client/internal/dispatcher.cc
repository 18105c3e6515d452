#include "src/client/internal/dispatcher.h"

#include <grpcpp/alarm.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/format.h"
#include "src/client/internal/channel.h"
#include "src/client/internal/connection.h"
#include "src/client/internal/key_order_tracker.h"
#include "src/client/internal/router.h"
#include "src/client/internal/submission_queue.h"

namespace gyre::client {
namespace {

using std::chrono::milliseconds;

// The interval at which deadlines, retries and stalled nodes are checked while any operation is
// unfinished. First attempts never wait for a tick.
constexpr milliseconds kTickInterval{10};
// Longer durations are clamped to this, so that time points cannot overflow.
constexpr milliseconds kDurationMax = std::chrono::hours(24 * 365);
// The cluster is considered overloaded for this long after the most recent rejection.
constexpr milliseconds kOverloadCooldown{1000};

bool IsRetryable(const absl::Status& status) {
  return ShouldFailOver(status.raw_code()) || absl::IsResourceExhausted(status) ||
         absl::IsAborted(status);
}

// Whether an error of a write with a request id is the outcome of all its attempts.
bool IsStoredOutcome(const absl::Status& status) {
  return absl::IsOutOfRange(status) ||
         (absl::IsFailedPrecondition(status) && !FindClusterTime(status));
}

// An operation moves from submissions_ to send_queue_, through order_tracker_ to a channel, and
// then to finished_, or back to order_tracker_ for a retry.
class GrpcDispatcher final : public Dispatcher, NodeChannel::ChannelListener {
 public:
  GrpcDispatcher(Options options, Dialer dialer)
      : options_(std::move(options)),
        dialer_(std::move(dialer)),
        submissions_(options_.queue_operations_max, options_.queue_bytes_max),
        thread_([this] { RunEventLoop(); }) {}

  void SubmitOperation(absl::FunctionRef<void(Operation&)> initialize) override {
    const bool is_external_thread = !IsOnDispatcherThread();
    if (submissions_.AddOperation(initialize, /*wait_for_capacity=*/is_external_thread) &&
        is_external_thread)
      WakeThread(/*should_stop=*/false);
  }

  void Stop() override {
    WakeThread(/*should_stop=*/true);
    thread_.join();
  }

  bool IsOnDispatcherThread() const override { return current_dispatcher == this; }

 private:
  void WakeThread(bool should_stop) {
    const std::lock_guard lock(wake_mutex_);
    stop_requested_ |= should_stop;
    if (!std::exchange(wakeup_pending_, true)) {
      wake_alarm_.Set(&completion_queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), &on_wake_);
    }
  }

  void OnWake() {
    const std::lock_guard lock(wake_mutex_);
    wakeup_pending_ = false;
    is_stopping_ = stop_requested_;
  }

  void RunEventLoop() {
    current_dispatcher = this;
    void* tag = nullptr;
    bool ok = false;
    while (completion_queue_.Next(&tag, &ok)) {
      now_ = Clock::now();
      (*static_cast<CompletionHandler*>(tag))(ok);
      if (is_stopping_) CancelAllOperations();
      // The callbacks of operations that fail here may submit more.
      do {
        submissions_.RecycleOperations(finished_);
        AdmitSubmittedOperations();
        SendOperations();
      } while (!finished_.empty());

      if (tick_pending_) continue;
      if (unfinished_count_ > 0) {
        tick_pending_ = true;
        tick_alarm_.Set(&completion_queue_, std::chrono::system_clock::now() + kTickInterval,
                        &on_tick_);
      } else if (is_stopping_ &&
                 std::ranges::all_of(router_.GetChannels(), &NodeChannel::IsClosed)) {
        completion_queue_.Shutdown();
      }
    }
  }

  void AdmitSubmittedOperations() {
    submissions_.TakeOperations(submitted_);
    for (OperationPtr& operation : submitted_) {
      ++unfinished_count_;
      operation->request.set_id(++last_id_);
      operation->started_at = operation->retry_window_start = operation->retry_at = now_;
      operation->has_generated_id = operation->may_have_applied = false;
      operation->deadline =
          now_ + std::min(operation->options.timeout.value_or(options_.timeout), kDurationMax);
      operation->attempt_count = 0;
      operation->retry_backoff.ResetDelay();
      if (!operation->last_error.ok() || is_stopping_) {
        FailOperation(std::move(operation));
      } else if (IsOverloaded(*operation)) {
        RejectOperation(std::move(operation));
      } else {
        backlog_.AddPendingCost(operation->GetCost(), ToMicros(now_));
        operation->in_client_backlog = true;
        EnqueueOperation(std::move(operation));
      }
    }
    submitted_.clear();
    last_operation_by_item_.clear();
  }

  // After a queue timeout, the backlog is limited to the work that can complete within
  // `drain_time_max`.
  bool IsOverloaded(const Operation& operation) const {
    const auto drain_time_max =
        std::min<Clock::duration>(operation.GetTimeout() / 4, kOverloadCooldown);
    return now_ < overloaded_until_ &&
           backlog_.GetPendingCost() >
               backlog_.EstimateCapacity(ToMicros(drain_time_max), ToMicros(now_));
  }

  // Defers the callback to the next tick. Otherwise a callback that resubmits would starve the
  // completion queue.
  void RejectOperation(OperationPtr operation) {
    overloaded_until_ = now_ + kOverloadCooldown;
    rejected_.push_back(std::move(operation));
  }

  // Gets that are admitted together can share a request, since it is sent after all of them began.
  void EnqueueOperation(OperationPtr operation) {
    if (options_.relieve_hot_keys) {
      Operation*& last_operation = last_operation_by_item_[operation->item_hash];
      if (last_operation != nullptr && last_operation->CanCoalesceWith(*operation))
        return last_operation->coalesced_reads.push_back(std::move(operation));
      last_operation = operation.get();
    }
    send_queue_.push_back(std::move(operation));
  }

  void SendOperations() {
    router_.UpdateLoadBound(send_queue_.size());
    ReleaseHeldOperations(KeyOrderTracker::ReleaseScope::kJustDrained);
    for (; !send_queue_.empty(); send_queue_.pop_front()) {
      NodeChannel* channel = router_.ChooseChannel(*send_queue_.front());
      if (channel == nullptr) break;
      order_tracker_.SendOperation(std::move(send_queue_.front()), *channel);
    }
    const bool is_busy = unfinished_count_ > 0 && !is_stopping_;
    for (const auto& channel : router_.GetChannels()) channel->ProcessIo(is_busy);
    if (is_busy) router_.RefreshRing();
  }

  void ReleaseHeldOperations(KeyOrderTracker::ReleaseScope scope) {
    order_tracker_.ReleaseHeldOperations(
        scope, now_, [&](const Operation& operation) { return router_.ChooseChannel(operation); });
  }

  void OnTick() {
    tick_pending_ = false;
    for (OperationPtr& operation : std::exchange(rejected_, {})) {
      operation->last_error =
          absl::ResourceExhaustedError("the cluster is overloaded; reduce the request rate");
      FailOperation(std::move(operation));
    }
    const bool has_responsive_channel =
        std::ranges::any_of(router_.GetChannels(), &NodeChannel::IsResponsive);
    for (const auto& channel : router_.GetChannels()) {
      channel->CheckTimeouts();
      if (has_responsive_channel)
        channel->RerouteSlowOperations(
            [&](const Operation& operation) { return order_tracker_.CanReroute(operation); });
    }
    const absl::Status connect_error = router_.GetConnectError();
    FailQueuedOperations([&](Operation& operation) {
      if (connect_error.ok()) return operation.deadline <= now_;
      operation.last_error = connect_error;
      return operation.deadline <= now_ || !IsRetryable(connect_error) ||
             !IsInRetryWindow(operation);
    });
    ReleaseHeldOperations(KeyOrderTracker::ReleaseScope::kAll);
  }

  void CancelAllOperations() {
    for (const auto& channel : router_.GetChannels()) channel->CancelConnection();
    FailQueuedOperations([](const Operation&) { return true; });
  }

  void OnSuccess(OperationPtr operation, absl::FunctionRef<void(Operation&)> deliver) override {
    order_tracker_.RecordCompletion(*operation, /*may_have_applied=*/true);
    backlog_.RecordSuccess(operation->GetCost(), ToMicros(now_));
    deliver(*operation);
    RetireOperation(std::move(operation));
  }

  void OnFailure(OperationPtr operation, const absl::Status& status) override {
    operation->last_error = status;
    operation->retry_at = now_ + operation->retry_backoff.TakeDelay();
    bool is_retryable = IsRetryable(status);
    if (IsOutcomeUnknown(status) && operation->HasRequestId()) {
      operation->RecordUnknownOutcome(now_);
      is_retryable = true;
    } else if (const std::optional<uint64_t> cluster_micros = FindClusterTime(status);
               cluster_micros && operation->has_generated_id && !operation->may_have_applied) {
      request_ids_.SetClusterTime(*cluster_micros);
      operation->GetRequestId() = request_ids_.GenerateId();
      is_retryable = true;
    } else if (IsStoredOutcome(status)) {
      operation->may_have_applied = false;
    }
    if (is_retryable && !is_stopping_ && operation->retry_at < operation->deadline &&
        (IsInRetryWindow(*operation) || operation->attempt_count < options_.addresses.size())) {
      order_tracker_.ScheduleRetry(std::move(operation));
    } else {
      // Even a rejection, such as of an overflowing increment, may have revealed the item's state.
      order_tracker_.RecordCompletion(*operation,
                                      !IsRetryable(status) || operation->may_have_applied);
      FailOperation(std::move(operation));
    }
  }

  void OnReroute(OperationPtr operation) override {
    order_tracker_.ScheduleRetry(std::move(operation));
  }

  void OnQueueTimeout(OperationPtr operation) override {
    order_tracker_.RecordCompletion(*operation, /*may_have_applied=*/false);
    RejectOperation(std::move(operation));
  }

  bool OnRing(const NodeChannel& source, v1::GetRingResponse& ring) override {
    return router_.UpdateRing(source, ring);
  }

  void FailQueuedOperations(absl::FunctionRef<bool(Operation&)> should_fail) {
    for (OperationPtr& operation : order_tracker_.TakeFailedOperations(should_fail))
      FailOperation(std::move(operation));
    for (OperationPtr& operation : send_queue_) {
      if (should_fail(*operation)) FailOperation(std::move(operation));
    }
    std::erase(send_queue_, nullptr);
  }

  // Fails `operation` with its last_error, or with CANCELLED or DEADLINE_EXCEEDED if it has none.
  void FailOperation(OperationPtr operation) {
    if (operation->last_error.ok()) {
      operation->last_error = is_stopping_
                                  ? absl::CancelledError("the client was closed")
                                  : absl::DeadlineExceededError(
                                        "the timeout expired before a node accepted the request");
    }
    if (operation->may_have_applied && !IsOutcomeUnknown(operation->last_error))
      operation->last_error =
          MakeErrorStatus(0, GetStatusMessage(operation->last_error), /*may_have_applied=*/true);
    operation->DeliverError(operation->last_error);
    RetireOperation(std::move(operation));
  }

  void RetireOperation(OperationPtr operation) {
    for (OperationPtr& coalesced_read : std::exchange(operation->coalesced_reads, {}))
      RetireOperation(std::move(coalesced_read));
    if (std::exchange(operation->in_client_backlog, false))
      backlog_.RemovePendingCost(operation->GetCost());
    operation->done.emplace<0>();  // Releases the callback's captures.
    finished_.push_back(std::move(operation));
    --unfinished_count_;
  }

  bool IsInRetryWindow(const Operation& operation) const {
    return std::chrono::floor<milliseconds>(now_ - operation.retry_window_start) <
           options_.retry_for;
  }

  static inline thread_local const GrpcDispatcher* current_dispatcher = nullptr;

  const Options options_;
  const Dialer dialer_;
  SubmissionQueue submissions_;
  grpc::CompletionQueue completion_queue_;

  std::mutex wake_mutex_;  // Guards the next three members.
  grpc::Alarm wake_alarm_;
  bool wakeup_pending_ = false;
  bool stop_requested_ = false;

  // Only the dispatcher thread accesses the remaining members.
  CompletionHandler on_wake_ = [this](bool) { OnWake(); };
  CompletionHandler on_tick_ = [this](bool) { OnTick(); };
  grpc::Alarm tick_alarm_;
  bool tick_pending_ = false;
  bool is_stopping_ = false;
  Clock::time_point now_;

  uint64_t last_id_ = 0;
  size_t unfinished_count_ = 0;
  std::vector<OperationPtr> submitted_;
  absl::flat_hash_map<uint64_t, Operation*>
      last_operation_by_item_;  // Keyed by Operation::item_hash.
  std::deque<OperationPtr> send_queue_;
  ThroughputEstimator backlog_;
  std::vector<OperationPtr> rejected_;
  Clock::time_point overloaded_until_;
  RequestIdGenerator request_ids_;
  const NodeChannel::ChannelContext context_{options_, dialer_, completion_queue_,
                                             now_,     *this,   request_ids_};
  Router router_{context_};
  KeyOrderTracker order_tracker_;
  std::vector<OperationPtr> finished_;

  std::thread thread_;  // Declared last, because it uses the other members.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Dispatcher>> Dispatcher::Start(Options options) {
  absl::StatusOr<Dialer> dialer = Dialer::Create(options.credentials, options.addresses);
  if (!dialer.ok()) return dialer.status();
  for (milliseconds* duration :
       {&options.ring_refresh, &options.avoid_after, &options.silence_max}) {
    *duration = std::min(*duration, kDurationMax);
  }
  return std::make_unique<GrpcDispatcher>(std::move(options), *std::move(dialer));
}

}  // namespace gyre::client
