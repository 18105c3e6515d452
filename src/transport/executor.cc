#include "src/transport/executor.h"

#include <utility>

#include "runtime/priority.h"

namespace gyre::transport {
namespace {

struct PoolOptions {
  int thread_count;
  int nice_increment;  // Above 0, the work yields to the event loops.
  size_t queue_length_max;
};

constexpr PoolOptions kPoolOptions[] = {
    {4, 5, 1024},  // kClientRead
    {2, 0, 64},    // kMetadataSync
    {6, 5, 256},   // kBackgroundIo
    {1, 5, 16},    // kPlanning
    {1, 10, 16},   // kDryRun
    {4, 0, 256},   // kNameResolution
    {8, 0, 64},    // kHttpRequest
};
static_assert(std::size(kPoolOptions) == std::to_underlying(WorkClass::kHttpRequest) + 1);

}  // namespace

Executor::Executor(std::initializer_list<WorkClass> work_classes) {
  for (const WorkClass work_class : work_classes) {
    const PoolOptions& options = kPoolOptions[std::to_underlying(work_class)];
    ThreadPool& pool = pools_[work_class];
    for (int i = 0; i < options.thread_count; ++i) {
      pool.threads.emplace_back(RunWorkerLoop, std::ref(pool), options.nice_increment);
    }
  }
}

bool Executor::SubmitWork(WorkClass work_class, std::stop_token stop_token, Callback work) {
  ThreadPool& pool = pools_.at(work_class);
  {
    const std::lock_guard lock(pool.mutex);
    const size_t length_max = kPoolOptions[std::to_underlying(work_class)].queue_length_max;
    if (pool.queue.size() >= length_max) {
      std::erase_if(pool.queue,
                    [](const QueuedWork& queued) { return queued.stop_token.stop_requested(); });
    }
    if (pool.queue.size() >= length_max) return false;
    pool.queue.push_back({std::move(stop_token), std::move(work)});
  }
  pool.work_queued.notify_one();
  return true;
}

void Executor::Stop() {
  for (auto& [work_class, pool] : pools_) {
    for (std::jthread& thread : pool.threads) thread.request_stop();
  }
  for (auto& [work_class, pool] : pools_) pool.threads.clear();
}

void Executor::RunWorkerLoop(const std::stop_token& stop_token, ThreadPool& pool,
                             int nice_increment) {
  LowerThreadPriority(nice_increment);
  std::unique_lock lock(pool.mutex);
  while (pool.work_queued.wait(lock, stop_token, [&] { return !pool.queue.empty(); }) &&
         !stop_token.stop_requested()) {
    Callback work = std::move(pool.queue.front().work);
    pool.queue.pop_front();
    lock.unlock();
    std::exchange(work, nullptr)();
    lock.lock();
  }
}

}  // namespace gyre::transport
