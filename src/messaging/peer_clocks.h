#pragma once

#include <map>
#include <mutex>

#include "membership/ring/layout.h"
#include "runtime/loop.h"

namespace gyre::messaging {

// A wall clock reading minus the local monotonic time at which the reading arrived. It stays valid
// when the local wall clock jumps, and is too low by at most the request's round-trip time.
using ClockOffset = Duration;

// A request that takes longer than this gives too imprecise an offset.
inline constexpr Duration kClockRequestTimeoutMax = 400ms;

inline ClockOffset ComputeClockOffset(uint64_t wall_time_micros, const Loop& loop) {
  return Duration(wall_time_micros) - loop.GetTime();
}

// The last measured offsets of a few peers' wall clocks. An offset is retained after its peer
// fails, and then breaks the tie between two replicas whose clocks differ. Thread-safe.
class PeerClocks {
 public:
  void RecordOffset(membership::NodeId id, ClockOffset offset);
  void RemovePeer(membership::NodeId id);
  std::map<membership::NodeId, ClockOffset> GetOffsets() const;
  // Returns the lower median of the peers' wall clocks and that of `loop`. If any peer is known,
  // one wrong clock cannot make it too high.
  uint64_t EstimateClusterMicros(const Loop& loop) const;

 private:
  mutable std::mutex mutex_;
  std::map<membership::NodeId, ClockOffset> offsets_;
};

}  // namespace gyre::messaging
