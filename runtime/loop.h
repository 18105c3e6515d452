#pragma once

#include <cstdint>
#include <stop_token>

#include "runtime/timer.h"

namespace gyre {

// The classes of blocking work, each of which has its own threads and queue.
enum class WorkClass : uint8_t {
  kClientRead,      // Local scans for queries.
  kMetadataSync,    // Writes of the consensus record and the address book.
  kBackgroundIo,    // Repair, streaming, statistics and deletions.
  kPlanning,        // The layout of a ring change.
  kDryRun,          // Previews of ring changes.
  kNameResolution,  // DNS lookups of peers.
  kHttpRequest,     // The metrics and the dashboard.
};

// A single-threaded event loop, and the only source of time and randomness for protocol code. The
// server implements it with a real thread, and the simulator with its event queue.
//
// Callbacks run one at a time, never inside the call that scheduled them. A loop is stopped before
// any object that uses it is destroyed, and then discards its callbacks, so they may capture raw
// pointers. Only Post may be called from another thread.
class Loop {
 public:
  virtual ~Loop() = default;

  // May return the same cached value for all callbacks of one loop iteration.
  virtual Time GetTime() const = 0;
  // Updates and returns the cached time. Use it for the end of a measured interval.
  virtual Time RefreshTime() { return GetTime(); }
  // Microseconds since the Unix epoch. The wall clock may be inaccurate, and may jump forward or
  // backward.
  virtual uint64_t GetWallTimeMicros() const = 0;
  virtual uint64_t GenerateRandom() = 0;

  // Runs `callback` after the events that are ready now. Callbacks from one thread run in order.
  virtual void Post(Callback callback) = 0;
  virtual void ScheduleAfter(Duration delay, Callback callback) = 0;
  // Runs `callback` at `due_time`, unless `timer` is cancelled, restarted or destroyed first.
  virtual void StartTimer(Timer& timer, Time due_time, Callback callback) = 0;
  // Runs `work`, which may block, on another thread, and then `on_done` on this loop. Returns
  // false, and runs neither, if the queue of `work_class` is full. After a stop request, work that
  // has not started may be dropped along with `on_done`. Tasks use RunBlocking instead.
  [[nodiscard]] virtual bool SubmitWork(WorkClass work_class, std::stop_token stop_token,
                                        Callback work, Callback on_done) = 0;

  // Returns a uniformly random duration in [duration / 2, duration].
  Duration ApplyJitter(Duration duration) {
    return duration - Duration(GenerateRandom() % (duration.count() / 2 + 1));
  }
};

}  // namespace gyre
