#pragma once

// Coroutines for multi-step protocols. Everything here is confined to one loop. A task runs to its
// end, or is destroyed with its TaskScope after the loop has stopped. To end one early, give it a
// RequestContext.

#include <coroutine>
#include <cstddef>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/loop.h"

namespace gyre {

namespace task_internal {

struct PromiseBase {
  struct FinalAwaiter {
    bool await_ready() noexcept { return false; }
    template <typename P>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<P> handle) noexcept {
      PromiseBase& promise = handle.promise();
      if (promise.previous_link != nullptr) {
        *promise.previous_link = promise.next;
        if (promise.next != nullptr) promise.next->previous_link = promise.previous_link;
        handle.destroy();
        return std::noop_coroutine();
      }
      const bool has_running_siblings =
          promise.running_count != nullptr && --*promise.running_count > 0;
      return has_running_siblings ? std::noop_coroutine() : promise.continuation;
    }
    void await_resume() noexcept {}
  };

  std::suspend_always initial_suspend() noexcept { return {}; }
  FinalAwaiter final_suspend() noexcept { return {}; }
  void unhandled_exception() { std::terminate(); }

  std::coroutine_handle<> continuation = std::noop_coroutine();
  // Set by WhenAll: the number of unfinished tasks in the group.
  size_t* running_count = nullptr;
  // Set by TaskScope: the pointer to this promise in the scope's linked list.
  PromiseBase** previous_link = nullptr;
  PromiseBase* next = nullptr;
};

template <typename T>
struct ResultPromise : PromiseBase {
  void return_value(T&& value) { result.emplace(std::move(value)); }
  void return_value(const T& value) { result.emplace(value); }
  T TakeResult() { return std::move(*result); }
  std::optional<T> result;
};

template <>
struct ResultPromise<void> : PromiseBase {
  void return_void() {}
  void TakeResult() {}
};

}  // namespace task_internal

// A coroutine that starts when it is awaited or spawned. Its reference arguments must outlive it.
template <typename T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : task_internal::ResultPromise<T> {  // NOLINT(readability-identifier-naming)
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
  };
  using Handle = std::coroutine_handle<promise_type>;

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  // Not a symmetric transfer, which GCC makes a tail call only in optimized builds without
  // sanitizers. Elsewhere, a loop over tasks that never suspend would overflow the stack.
  bool await_suspend(std::coroutine_handle<> caller) {
    handle_.resume();
    handle_.promise().continuation = caller;
    return !handle_.done();
  }
  T await_resume() { return handle_.promise().TakeResult(); }

 private:
  friend class TaskScope;
  template <typename U>
  friend class WhenAll;

  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// `co_await WhenAll(tasks)` runs `tasks` concurrently and returns their results in order.
template <typename T>
class [[nodiscard]] WhenAll {
 public:
  explicit WhenAll(std::vector<Task<T>>& tasks) : tasks_(tasks) {}

  bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> caller) {
    // The extra count keeps `caller` suspended until all tasks have started.
    running_count_ = tasks_.size() + 1;
    for (Task<T>& task : tasks_) {
      task.handle_.promise().continuation = caller;
      task.handle_.promise().running_count = &running_count_;
      task.handle_.resume();
    }
    return --running_count_ > 0;
  }
  std::vector<T> await_resume() {
    std::vector<T> results;
    results.reserve(tasks_.size());
    for (Task<T>& task : tasks_) results.push_back(task.await_resume());
    tasks_.clear();
    return results;
  }

 private:
  std::vector<Task<T>>& tasks_;
  size_t running_count_ = 0;
};

// Owns detached tasks. Declare it after the members that they use, so that it is destroyed first.
class TaskScope {
 public:
  TaskScope() = default;
  TaskScope(const TaskScope&) = delete;
  ~TaskScope() {
    while (head_ != nullptr) {
      auto* promise = static_cast<Task<>::promise_type*>(std::exchange(head_, head_->next));
      Task<>::Handle::from_promise(*promise).destroy();
    }
  }

  // Runs `task` synchronously until its first suspension.
  void Spawn(Task<> task) {
    const Task<>::Handle handle = std::exchange(task.handle_, {});
    task_internal::PromiseBase& promise = handle.promise();
    promise.previous_link = &head_;
    promise.next = std::exchange(head_, &promise);
    if (promise.next != nullptr) promise.next->previous_link = &promise.next;
    handle.resume();
  }

 private:
  task_internal::PromiseBase* head_ = nullptr;
};

// `co_await Suspend(start)` calls `start(resume)` and waits until `resume` is called, which must be
// on the same loop and not inside `start`.
template <typename Start>
class [[nodiscard]] Suspend {
 public:
  explicit Suspend(Start start) : start_(std::move(start)) {}

  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> caller) {
    start_(Callback([caller] { caller.resume(); }));
  }
  void await_resume() const {}

 private:
  Start start_;
};

inline auto Sleep(Loop& loop, Duration duration) {
  return Suspend(
      [&loop, duration](Callback resume) { loop.ScheduleAfter(duration, std::move(resume)); });
}

}  // namespace gyre
