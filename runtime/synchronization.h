#pragma once

// Synchronization primitives for the tasks of one loop. Waiting allocates no memory.

#include <boost/intrusive/list.hpp>
#include <coroutine>
#include <optional>
#include <stop_token>
#include <utility>

#include "runtime/request_context.h"
#include "runtime/task.h"

namespace gyre {

// Notifies waiting tasks of a state change. A notification is not stored, so check the condition
// before calling Wait. A waiter resumes after the events that are ready at its notification.
class AsyncConditionVariable {
 public:
  class Waiter;
  using WaiterList = boost::intrusive::list<Waiter, boost::intrusive::constant_time_size<false>>;

  // `co_await` returns true if the waiter was notified, and false if its context expired first.
  class [[nodiscard]] Waiter : public boost::intrusive::list_base_hook<
                                   boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
   public:
    Waiter(AsyncConditionVariable& condition, RequestContext context)
        : condition_(condition), loop_(condition.loop_), context_(context) {}
    Waiter(const Waiter&) = delete;

    bool await_ready() const { return false; }
    void await_suspend(std::coroutine_handle<> continuation) {
      continuation_ = continuation;
      condition_.waiters_.push_back(*this);
      if (context_.deadline != Time::max()) {
        loop_.StartTimer(timer_, context_.deadline, Interrupter{this});
      }
      if (context_.cancellation != nullptr) {
        on_cancelled_.emplace(context_.cancellation->get_token(), Interrupter{this});
      }
    }
    bool await_resume() const { return is_notified_; }

   private:
    friend class AsyncConditionVariable;

    struct Interrupter {
      void operator()() const { waiter->Resume(/*is_notified=*/false); }
      Waiter* waiter;
    };

    void Resume(bool is_notified) {
      if (!is_linked()) return;
      unlink();
      timer_.Cancel();
      is_notified_ = is_notified;
      loop_.Post(continuation_);
    }

    AsyncConditionVariable& condition_;
    Loop& loop_;
    const RequestContext context_;
    std::coroutine_handle<> continuation_;
    bool is_notified_ = false;
    Timer timer_;
    std::optional<std::stop_callback<Interrupter>> on_cancelled_;
  };

  explicit AsyncConditionVariable(Loop& loop) : loop_(loop) {}

  Waiter Wait(RequestContext context = {}) { return {*this, context}; }
  Waiter WaitFor(Duration timeout, RequestContext context = {}) {
    return {*this, context.LimitDeadline(loop_.GetTime() + timeout)};
  }

  // Notifies the earliest waiter. Returns false if there is none.
  bool NotifyOne() {
    if (waiters_.empty()) return false;
    waiters_.front().Resume(/*is_notified=*/true);
    return true;
  }
  void NotifyAll() {
    while (NotifyOne()) {
    }
  }
  // Takes linear time.
  size_t CountWaiters() const { return waiters_.size(); }

 private:
  Loop& loop_;
  WaiterList waiters_;
};

// A one-shot event. Unlike a notification, it is stored: a wait after Set does not suspend.
class AsyncEvent {
 public:
  explicit AsyncEvent(Loop& loop) : condition_(loop) {}

  void Set() {
    is_set_ = true;
    condition_.NotifyAll();
  }
  // Returns false if `context` expired before the event was set.
  Task<bool> Wait(RequestContext context = {}) {
    if (!is_set_) co_await condition_.Wait(context);
    co_return is_set_;
  }

 private:
  AsyncConditionVariable condition_;
  bool is_set_ = false;
};

// Sleeps for `duration`, or until `context` expires.
inline Task<> Sleep(Loop& loop, Duration duration, RequestContext context) {
  AsyncConditionVariable never_notified(loop);
  co_await never_notified.WaitFor(duration, context);
}

// Limits the number of concurrently running tasks to `permit_count`. Waiters run in FIFO order.
class AsyncSemaphore {
 public:
  AsyncSemaphore(Loop& loop, size_t permit_count)
      : permit_released_(loop), available_permits_(permit_count) {}

  size_t CountWaiters() const { return permit_released_.CountWaiters(); }

  // `T` is absl::Status or absl::StatusOr. If `context` expires during the wait for a permit,
  // `task` never starts, and the result is the context's expiry error.
  template <typename T>
  Task<T> RunWithPermit(Task<T> task, RequestContext context = {}) {
    if (available_permits_ > 0) {
      --available_permits_;
    } else if (const bool has_permit = co_await permit_released_.Wait(context); !has_permit) {
      co_return context.MakeExpiryError();
    }
    T result = co_await task;
    if (!permit_released_.NotifyOne()) ++available_permits_;
    co_return result;
  }

 private:
  AsyncConditionVariable permit_released_;
  size_t available_permits_;
};

}  // namespace gyre
