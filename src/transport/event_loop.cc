#include "src/transport/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <array>
#include <span>
#include <utility>

namespace gyre::transport {
namespace {

constexpr int kEventsPerPollMax = 256;
// These limits keep a burst of input from starving timers and batches.
constexpr int kPrioritizedRoundsMax = 32;
constexpr Duration kTimeSlice = 4ms;
// Callbacks can post further callbacks. At most this many batches run before the next poll.
constexpr int kCallbackBatchesMax = 8;
// A timer may restart itself with no delay, which must not starve the sockets.
constexpr int kTimersPerIterationMax = 4096;

thread_local const EventLoop* current_loop = nullptr;

template <typename SystemClock>
Duration GetTimeSinceEpoch() {
  return std::chrono::duration_cast<Duration>(SystemClock::now().time_since_epoch());
}

Duration GetThreadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec / 1000);
}

std::mt19937_64 MakeSeededGenerator() {
  std::random_device device;
  std::seed_seq seed{device(), device(), device(), device(), device(), device()};
  return std::mt19937_64(seed);
}

}  // namespace

bool IoHandler::WatchDescriptor(int descriptor) {
  epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data = {.ptr = this}};
  if (epoll_ctl(loop_.epoll_descriptor_, EPOLL_CTL_ADD, descriptor, &event) != 0) return false;
  descriptor_ = descriptor;
  return true;
}

void IoHandler::UnwatchDescriptor() {
  ready_hook_.unlink();
  flush_hook_.unlink();
  // Closing alone would leave it registered while another thread holds a duplicate.
  if (descriptor_ >= 0)
    epoll_ctl(loop_.epoll_descriptor_, EPOLL_CTL_DEL, std::exchange(descriptor_, -1), nullptr);
}

void IoHandler::RequestIo() {
  if (descriptor_ < 0 || ready_hook_.is_linked()) return;
  (is_prioritized_ ? loop_.prioritized_handlers_ : loop_.new_handlers_).push_back(*this);
}

void IoHandler::RequestFlush() {
  if (descriptor_ < 0 || flush_hook_.is_linked()) return;
  EventLoop::FlushList& handlers = loop_.unflushed_handlers_;
  handlers.insert(is_prioritized_ ? handlers.begin() : handlers.end(), *this);
}

EventLoop::EventLoop(Executor& executor)
    : epoll_descriptor_(epoll_create1(EPOLL_CLOEXEC)),
      wakeup_descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      executor_(executor),
      random_(MakeSeededGenerator()),
      now_(GetTimeSinceEpoch<std::chrono::steady_clock>()) {
  // Each write is a new edge, so the counter is never read.
  epoll_event event{.events = EPOLLIN | EPOLLET};
  is_closed_ = epoll_ctl(epoll_descriptor_, EPOLL_CTL_ADD, wakeup_descriptor_, &event) != 0;
}

EventLoop::~EventLoop() {
  Stop();
  for (const int descriptor : {epoll_descriptor_, wakeup_descriptor_}) {
    if (descriptor >= 0) close(descriptor);
  }
}

absl::Status EventLoop::GetStatus() const {
  return is_closed_ ? absl::UnavailableError("cannot create an event loop: too many open files")
                    : absl::OkStatus();
}

void EventLoop::Start() {
  thread_ = std::thread([this] { RunLoop(); });
}

void EventLoop::Stop() {
  if (thread_.joinable()) {
    Post([this] { is_running_ = false; });
    thread_.join();
  }
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
}

uint64_t EventLoop::GetWallTimeMicros() const {
  return std::max<int64_t>(GetTimeSinceEpoch<std::chrono::system_clock>().count(), 0);
}

Time EventLoop::RefreshTime() { return now_ = GetTimeSinceEpoch<std::chrono::steady_clock>(); }

void EventLoop::Post(Callback callback) {
  if (current_loop == this) return posted_.push_back(std::move(callback));
  {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return;
    cross_thread_queue_.push_back(std::move(callback));
    if (cross_thread_queue_.size() > 1) return;
  }
  eventfd_write(wakeup_descriptor_, 1);
}

void EventLoop::ScheduleAfter(Duration delay, Callback callback) {
  auto owned_timer = std::make_unique<Timer>();
  Timer& timer = *owned_timer;
  StartTimer(timer, now_ + delay,
             [owned_timer = std::move(owned_timer), callback = std::move(callback)]() mutable {
               callback();
             });
}

bool EventLoop::SubmitWork(WorkClass work_class, std::stop_token stop_token, Callback work,
                           Callback on_done) {
  return executor_.SubmitWork(
      work_class, std::move(stop_token),
      [this, work = std::move(work), on_done = std::move(on_done)]() mutable {
        work();
        Post(std::move(on_done));
      });
}

void EventLoop::RunLoop() {
  current_loop = this;
  while (is_running_) {
    PollEvents();
    RunReadyHandlers();
    if (timers_.GetNextDueTime() <= now_) Post([this] { RunDueTimers(); });
    RunCallbacks();
    FlushHandlers();
    RunCallbacks();  // Those that waited for the flush.
  }
}

void EventLoop::RunDueTimers() {
  for (int count = 0; count < kTimersPerIterationMax && timers_.RunNextTimer(now_); ++count) {
  }
}

void EventLoop::PollEvents() {
  const bool is_idle = posted_.empty() && prioritized_handlers_.empty() && new_handlers_.empty() &&
                       backlogged_handlers_.empty() && unflushed_handlers_.empty();
  const Duration timeout =
      is_idle ? std::clamp<Duration>(timers_.GetNextDueTime() - RefreshTime(), 0us, 1h) : 0us;
  std::array<epoll_event, kEventsPerPollMax> events;
  const int event_count = epoll_wait(epoll_descriptor_, events.data(), events.size(),
                                     std::chrono::ceil<std::chrono::milliseconds>(timeout).count());
  RefreshTime();
  for (const epoll_event& event : std::span(events).first(std::max(event_count, 0))) {
    if (auto* handler = static_cast<IoHandler*>(event.data.ptr)) {
      handler->has_hangup_ |= (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
      handler->RequestIo();
    } else {
      const std::lock_guard lock(mutex_);
      std::ranges::move(cross_thread_queue_, std::back_inserter(posted_));
      cross_thread_queue_.clear();
    }
  }
}

void EventLoop::RunReadyHandlers() {
  for (int round = 0; round < kPrioritizedRoundsMax && !prioritized_handlers_.empty(); ++round) {
    for (ReadyList handlers = std::move(prioritized_handlers_); !handlers.empty();)
      RunNextHandler(handlers);
  }
  for (const Time end = now_ + kTimeSlice; !new_handlers_.empty() && now_ < end;)
    RunNextHandler(new_handlers_);
  if (backlogged_handlers_.empty()) return;
  // In CPU time, so that a CPU quota does not shorten the slice.
  for (const Duration end = GetThreadCpuTime() + kTimeSlice;
       !backlogged_handlers_.empty() && GetThreadCpuTime() < end;) {
    RunNextHandler(backlogged_handlers_);
  }
}

void EventLoop::RunNextHandler(ReadyList& handlers) {
  IoHandler& handler = handlers.front();
  handlers.pop_front();
  if (handler.HandleIo() && !handler.ready_hook_.is_linked())
    (handler.is_prioritized_ ? prioritized_handlers_ : backlogged_handlers_).push_back(handler);
  RefreshTime();
}

void EventLoop::FlushHandlers() {
  for (FlushList handlers = std::move(unflushed_handlers_); !handlers.empty();) {
    IoHandler& handler = handlers.front();
    handlers.pop_front();
    handler.FlushOutput();
  }
}

void EventLoop::RunCallbacks() {
  std::vector<Callback> batch;
  for (int batch_count = 0; batch_count < kCallbackBatchesMax && !posted_.empty(); ++batch_count) {
    batch.swap(posted_);
    for (Callback& callback : batch) std::exchange(callback, nullptr)();
    batch.clear();
  }
}

}  // namespace gyre::transport
