#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/loop.h"

namespace gyre::transport {

// Runs blocking work. Each WorkClass has its own threads, priority and bounded FIFO queue, so that
// one class cannot delay another.
class Executor {
 public:
  // Starts the threads of `work_classes`. No other class may be submitted.
  explicit Executor(std::initializer_list<WorkClass> work_classes);
  ~Executor() { Stop(); }

  // Returns false, and drops `work`, if the queue of `work_class` is full. Queued work whose
  // `stop_token` is stopped does not count, and may be dropped. Thread-safe.
  [[nodiscard]] bool SubmitWork(WorkClass work_class, std::stop_token stop_token, Callback work);
  // Waits for the running work, and drops the queued work.
  void Stop();

 private:
  struct QueuedWork {
    std::stop_token stop_token;
    Callback work;
  };

  struct ThreadPool {
    std::mutex mutex;  // Guards `queue`.
    std::condition_variable_any work_queued;
    std::deque<QueuedWork> queue;
    std::vector<std::jthread> threads;
  };

  static void RunWorkerLoop(const std::stop_token& stop_token, ThreadPool& pool,
                            int nice_increment);

  std::map<WorkClass, ThreadPool> pools_;
};

}  // namespace gyre::transport
