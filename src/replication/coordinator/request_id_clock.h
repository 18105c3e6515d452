#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "src/messaging/peer_clocks.h"
#include "src/messaging/retention_floor.h"
#include "src/replication/quorum/quorum_tracker.h"

namespace gyre::replication {

// Decides whether the issue time of a request id is acceptable. Only the retention floor matters
// for safety. The wall clocks give a client whose own clock is wrong a prompt error. Confined to
// one loop.
class RequestIdClock {
 public:
  RequestIdClock(Loop& loop, const messaging::PeerClocks& peer_clocks,
                 const messaging::RetentionFloor& floor, Duration retention)
      : loop_(loop), peer_clocks_(peer_clocks), floor_(floor), retention_(retention) {}

  // Call these after a quorum's prepare replies have shown no entry for `id`. The errors carry the
  // cluster's time. The second skips the wall clocks, for an id from GenerateId.
  absl::Status CheckClientId(std::string_view id, const QuorumResult& prepare_result) const;
  absl::Status CheckRetained(std::string_view id) const;

  std::string GenerateId() const;

 private:
  // Not below the time that the floor implies, which stays ahead after most clocks have been.
  uint64_t RaiseToFloor(uint64_t micros) const {
    return std::max(micros, floor_.GetMicros() + retention_.count());
  }
  absl::Status MakeExpiredError(std::string_view id, uint64_t cluster_micros) const;

  Loop& loop_;
  const messaging::PeerClocks& peer_clocks_;
  const messaging::RetentionFloor& floor_;
  const Duration retention_;
};

}  // namespace gyre::replication
