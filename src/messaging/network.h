#pragma once

#include <string>

#include "gyre/internal/peer.pb.h"
#include "membership/ring/layout.h"

namespace gyre::messaging {

// The highest version of the peer protocol that this program supports.
inline constexpr uint32_t kProtocolVersion = 3;

// Each class has its own queue, so that range streaming does not delay reads and a burst of writes
// does not delay gossip pings.
enum class TrafficClass { kData, kControl, kBulk };

// One loop's interface for sending envelopes to other processes.
class Network {
 public:
  virtual ~Network() = default;

  // Never blocks and never reports failure: the envelope may be lost, delayed or reordered.
  virtual void Send(const std::string& address, TrafficClass traffic_class,
                    pb::Envelope envelope) = 0;
};

}  // namespace gyre::messaging
