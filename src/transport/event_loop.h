#pragma once

#include <boost/intrusive/list.hpp>
#include <future>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "runtime/loop.h"
#include "runtime/task.h"
#include "src/transport/executor.h"

namespace gyre::transport {

class EventLoop;

// Handles the edge-triggered readiness of one descriptor. Confined to its loop.
class IoHandler {
 public:
  explicit IoHandler(EventLoop& loop) : loop_(loop) {}
  IoHandler(const IoHandler&) = delete;
  virtual ~IoHandler() { UnwatchDescriptor(); }

  // From now on, this handler runs before all that are not prioritized, and does not share their
  // time slice.
  void Prioritize() { is_prioritized_ = true; }

 protected:
  // Returns false if the kernel cannot watch another descriptor.
  [[nodiscard]] bool WatchDescriptor(int descriptor);
  // Call it before the descriptor is closed.
  void UnwatchDescriptor();

  // Does a bounded amount of I/O, and returns true if more may be possible without a new event.
  virtual bool HandleIo() = 0;
  // Calls HandleIo in the next iteration, even without an event.
  void RequestIo();
  // Calls FlushOutput once, after the callbacks of this iteration.
  void RequestFlush();
  virtual void FlushOutput() {}

  // Whether the peer has closed its side. A short read then does not imply that another would
  // block.
  bool HasHangup() const { return has_hangup_; }

  EventLoop& loop_;

 private:
  friend class EventLoop;
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  int descriptor_ = -1;
  bool is_prioritized_ = false;
  bool has_hangup_ = false;
  Hook ready_hook_;
  Hook flush_hook_;
};

// An event loop on a dedicated thread. Each iteration handles ready descriptors, then runs posted
// callbacks and timers, and then flushes output, which is how batches form.
//
// Descriptors are served as in FQ-CoDel: prioritized ones first, then those that have just become
// ready, and then those with a backlog, in round-robin order.
class EventLoop : public Loop {
 public:
  explicit EventLoop(Executor& executor);
  ~EventLoop() override;

  // Returns an error if the process had no descriptors left at construction.
  absl::Status GetStatus() const;
  // Starts the loop's thread. Before this call, the creating thread may act as the loop's thread.
  void Start();
  void Stop();

  // Runs `function` on the loop, blocks, and returns its result. Call it from another thread, while
  // the loop is running.
  template <typename Function>
  auto RunAndWait(Function function) {
    std::packaged_task<decltype(function())()> task(std::move(function));
    auto result = task.get_future();
    Post(std::move(task));
    return result.get();
  }

  Time GetTime() const override { return now_; }
  Time RefreshTime() override;
  uint64_t GetWallTimeMicros() const override;
  uint64_t GenerateRandom() override { return random_(); }
  void Post(Callback callback) override;
  void ScheduleAfter(Duration delay, Callback callback) override;
  void StartTimer(Timer& timer, Time due_time, Callback callback) override {
    timers_.StartTimer(timer, due_time, std::move(callback));
  }
  bool SubmitWork(WorkClass work_class, std::stop_token stop_token, Callback work,
                  Callback on_done) override;

 private:
  friend class IoHandler;
  template <IoHandler::Hook IoHandler::* Hook>
  using HandlerList =
      boost::intrusive::list<IoHandler,
                             boost::intrusive::member_hook<IoHandler, IoHandler::Hook, Hook>,
                             boost::intrusive::constant_time_size<false>>;
  using ReadyList = HandlerList<&IoHandler::ready_hook_>;
  using FlushList = HandlerList<&IoHandler::flush_hook_>;

  void RunLoop();
  void PollEvents();
  void RunReadyHandlers();
  void RunNextHandler(ReadyList& handlers);
  void RunDueTimers();
  void RunCallbacks();
  void FlushHandlers();

  const int epoll_descriptor_;
  const int wakeup_descriptor_;
  Executor& executor_;
  std::mt19937_64 random_;
  Time now_{};
  ReadyList prioritized_handlers_;
  ReadyList new_handlers_;
  ReadyList backlogged_handlers_;
  FlushList unflushed_handlers_;
  TimerQueue timers_;
  std::vector<Callback> posted_;
  bool is_running_ = true;

  std::mutex mutex_;  // Guards the next two members.
  std::vector<Callback> cross_thread_queue_;
  bool is_closed_ = false;

  std::thread thread_;
};

// From another thread: runs the task that `make_task()` returns on `loop`, in `scope`, and then
// calls `on_result` with its result, on `loop`.
template <typename MakeTask, typename OnResult>
void PostTask(Loop& loop, TaskScope& scope, MakeTask make_task, OnResult on_result) {
  loop.Post([&scope, make_task = std::move(make_task), on_result = std::move(on_result)]() mutable {
    const auto run_task = [](MakeTask make_task, OnResult on_result) -> Task<> {
      // The task is destroyed first, since it may refer to the stack of the waiting thread.
      auto result = co_await make_task();
      on_result(std::move(result));
    };
    scope.Spawn(run_task(std::move(make_task), std::move(on_result)));
  });
}

// Like PostTask, but returns a future of the result.
template <typename MakeTask>
auto SpawnOnLoop(Loop& loop, TaskScope& scope, MakeTask make_task) {
  using T = decltype(make_task().await_resume());
  std::promise<T> promise;
  std::future<T> future = promise.get_future();
  PostTask(loop, scope, std::move(make_task), [promise = std::move(promise)](T result) mutable {
    promise.set_value(std::move(result));
  });
  return future;
}

}  // namespace gyre::transport
