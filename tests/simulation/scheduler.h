#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "runtime/loop.h"

namespace gyre::sim {

inline constexpr Duration kInitialWallTime = 1'800'000'000s;

// Provides simulated time and the only source of randomness. Equal seeds produce identical runs.
class Scheduler {
 public:
  explicit Scheduler(uint64_t seed) : random_(seed) {}

  Time GetTime() const { return now_; }

  uint64_t DrawRandom() { return random_(); }
  uint64_t DrawBelow(uint64_t bound) { return DrawRandom() % bound; }
  bool DrawBernoulli(double probability) { return (DrawRandom() >> 11) * 0x1p-53 < probability; }
  Duration DrawDuration(Duration low, Duration high) {
    return low + Duration(DrawBelow((high - low).count() + 1));
  }

  // Events that are due at the same time run in the order they were scheduled.
  void ScheduleAfter(Duration delay, Callback callback) {
    events_.push_back({now_ + delay, next_sequence_++, std::move(callback)});
    std::push_heap(events_.begin(), events_.end(), IsLater);
  }

  // Runs events until `is_done()` is true or `timeout` has elapsed. Returns `is_done()`.
  template <typename Condition>
  bool RunUntil(Condition is_done, Duration timeout) {
    const Time deadline = now_ + timeout;
    while (!is_done()) {
      if (events_.empty() || events_.front().due_time > deadline) {
        now_ = deadline;
        return is_done();
      }
      std::pop_heap(events_.begin(), events_.end(), IsLater);
      ScheduledEvent event = std::move(events_.back());
      events_.pop_back();
      now_ = event.due_time;
      event.callback();
    }
    return true;
  }

  void RunFor(Duration duration) {
    RunUntil([] { return false; }, duration);
  }

 private:
  struct ScheduledEvent {
    Time due_time;
    uint64_t sequence;
    Callback callback;
  };
  static bool IsLater(const ScheduledEvent& a, const ScheduledEvent& b) {
    return std::tie(a.due_time, a.sequence) > std::tie(b.due_time, b.sequence);
  }

  std::mt19937_64 random_;
  Time now_ = 1s;
  uint64_t next_sequence_ = 0;
  std::vector<ScheduledEvent> events_;
};

// An event loop of a simulated process. Drops its callbacks once it is stopped or destroyed.
class SimLoop : public Loop {
 public:
  explicit SimLoop(Scheduler& scheduler) : scheduler_(scheduler) {}
  SimLoop(const SimLoop&) = delete;
  ~SimLoop() override { StopCallbacks(); }

  void StopCallbacks() { *is_running_ = false; }

  // Defers callbacks for `duration`, as SIGSTOP would. They then run in their original order.
  void PauseCallbacks(Duration duration) {
    paused_until_ = std::max(paused_until_, GetTime() + duration);
    scheduler_.ScheduleAfter(duration, [this, is_running = is_running_] {
      for (size_t i = 0;
           *is_running && GetTime() >= paused_until_ && i < deferred_callbacks_.size(); ++i) {
        std::exchange(deferred_callbacks_[i], nullptr)();
      }
      if (*is_running) std::erase(deferred_callbacks_, nullptr);
    });
  }

  void SetWallClockOffset(Duration offset) { wall_clock_offset_ = offset; }
  void SetBlockingDelayMax(Duration delay) { blocking_delay_max_ = delay; }

  Time GetTime() const override { return scheduler_.GetTime(); }
  uint64_t GetWallTimeMicros() const override {
    return (kInitialWallTime + GetTime() + wall_clock_offset_).count();
  }
  uint64_t GenerateRandom() override { return scheduler_.DrawRandom(); }

  void Post(Callback callback) override { ScheduleAfter(0us, std::move(callback)); }

  void ScheduleAfter(Duration delay, Callback callback) override {
    scheduler_.ScheduleAfter(
        delay, [this, is_running = is_running_, callback = std::move(callback)]() mutable {
          if (!*is_running) return;
          if (GetTime() < paused_until_ || !deferred_callbacks_.empty()) {
            deferred_callbacks_.push_back(std::move(callback));
          } else {
            callback();
          }
        });
  }

  // Each timer has one event, which finds nothing to run if the timer was cancelled.
  void StartTimer(Timer& timer, Time due_time, Callback callback) override {
    timers_.StartTimer(timer, due_time, std::move(callback));
    ScheduleAfter(std::max(due_time - GetTime(), 0us), [this] { timers_.RunNextTimer(GetTime()); });
  }
  bool SubmitWork(WorkClass /*work_class*/, std::stop_token /*stop_token*/, Callback work,
                  Callback on_done) override {
    ScheduleAfter(scheduler_.DrawDuration(0us, blocking_delay_max_),
                  [this, work = std::move(work), on_done = std::move(on_done)]() mutable {
                    work();
                    ScheduleAfter(scheduler_.DrawDuration(0us, blocking_delay_max_),
                                  std::move(on_done));
                  });
    return true;
  }

 private:
  Scheduler& scheduler_;
  std::shared_ptr<bool> is_running_ = std::make_shared<bool>(true);
  TimerQueue timers_;
  Time paused_until_{};
  std::vector<Callback> deferred_callbacks_;
  Duration wall_clock_offset_{};
  Duration blocking_delay_max_ = 2ms;
};

}  // namespace gyre::sim
