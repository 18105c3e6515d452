#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "runtime/loop.h"

namespace gyre::messaging {

// Raises `target` to at least `value`.
inline void AdvanceAtomic(std::atomic<uint64_t>& target, uint64_t value) {
  uint64_t current = target.load();
  while (current < value && !target.compare_exchange_weak(current, value)) {
  }
}

// A node's hybrid logical clock (HLC), which every message carries. Its value is at least every
// timestamp, promise and low watermark that the node stores. It is also at least the wall time,
// which orders writes at consistency level ONE; nothing else depends on that. Thread-safe.
class HybridLogicalClock {
 public:
  explicit HybridLogicalClock(uint64_t initial_hlc) : hlc_(initial_hlc) {}

  uint64_t GetTime(const Loop& loop) const {
    return std::max(hlc_.load(), loop.GetWallTimeMicros());
  }

  void Observe(uint64_t hlc) { AdvanceAtomic(hlc_, hlc); }

 private:
  std::atomic<uint64_t> hlc_;
};

}  // namespace gyre::messaging
