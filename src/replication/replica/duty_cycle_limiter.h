#pragma once

#include <algorithm>

#include "src/replication/replica/local_store.h"

namespace gyre::replication {

// Limits the duty cycle of read-heavy background work. The work interval starts at construction. A
// low thread priority alone is not enough: on a busy node the work still occupies cores when client
// requests need them.
class DutyCycleLimiter {
 public:
  DutyCycleLimiter(Loop& loop, const LocalStore& store)
      : loop_(loop),
        store_(store),
        start_time_(loop.GetTime()),
        last_activity_count_(store.GetActivityCount()) {}

  // Waits `idle_to_work_ratio` times the duration of the work interval. Returns early if there was
  // no read or write since the last poll, or if `*is_urgent` is true.
  Task<> WaitForIdleInterval(int idle_to_work_ratio, const bool* is_urgent = nullptr) {
    const Duration work_duration = loop_.GetTime() - start_time_;
    // Slow work indicates a shortage of CPU, which also leaves gaps between client operations.
    const Duration poll_interval = std::clamp<Duration>(2 * work_duration, 200ms, 2s);

    const Time idle_end = loop_.GetTime() + idle_to_work_ratio * work_duration;
    while (loop_.GetTime() < idle_end && (is_urgent == nullptr || !*is_urgent) &&
           last_activity_count_ != store_.GetActivityCount()) {
      last_activity_count_ = store_.GetActivityCount();
      co_await Sleep(loop_, std::min(poll_interval, idle_end - loop_.GetTime()));
    }
  }

 private:
  Loop& loop_;
  const LocalStore& store_;
  const Time start_time_;
  uint64_t last_activity_count_;
};

}  // namespace gyre::replication
