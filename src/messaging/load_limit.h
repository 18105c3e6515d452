#pragma once

#include <array>
#include <atomic>

#include "runtime/loop.h"

namespace gyre::messaging {

// Distributes the limit that light clients need on the cost of each loop's running heavy operations
// (see FairScheduler), since those delay them at shared replicas whichever loop coordinates them.
// It is explicit rate feedback, as in RCP: requests carry the limit of their coordinator's node,
// and a replica repeats the lowest one in its replies to all coordinators. A limit from a reply is
// not forwarded, so it expires within three lifetimes of its origin.
//
// One for each node. Thread-safe; concurrent updates may mix, which the next update corrects.
class LoadLimit {
 public:
  enum class Origin : uint8_t { kLocalLoop, kRequest, kReply };

  // A limit expires unless it is recorded again within this time.
  static constexpr Duration kLifetime = 1s;

  // Each origin keeps its lowest limit, which only the same `source_id` can raise. A `cost_max` of
  // 0 is ignored.
  void RecordLimit(Origin origin, uint64_t source_id, uint32_t cost_max, Time now);
  // Returns the lowest limit of the origins up to and including `last_origin`, or 0 if there is
  // none.
  uint32_t GetLimit(Origin last_origin, Time now) const;

 private:
  struct Entry {
    std::atomic<uint64_t> source_id = 0;
    std::atomic<uint32_t> cost_max = 0;
    std::atomic<Time> expiry_time = Time::min();
  };

  std::array<Entry, 3> entries_;
};

}  // namespace gyre::messaging
