#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "runtime/task.h"
#include "src/messaging/network.h"
#include "src/transport/credentials.h"
#include "src/transport/event_loop.h"

namespace gyre::transport {

// One loop's outgoing streams to other nodes: one connection per address and traffic class, opened
// on first use and closed after kIdleTimeout. Queued envelopes are sent when the previous write
// finishes.
//
// A DNS name is resolved again every few seconds, until it reaches the node that advertises it.
//
// While a peer is unreachable or slow, its queue retains the most recent envelopes, up to a size
// limit and an age limit, and delivers them when the peer recovers. Anti-entropy repairs the effect
// of dropped ones.
class PeerNetwork : public messaging::Network {
 public:
  // `bytes_max` limits the total size of the queues for item traffic. Above it, the largest queue
  // drops its oldest envelopes.
  PeerNetwork(EventLoop& loop, const NodeCredentials& credentials, size_t bytes_max);
  ~PeerNetwork() override;

  void Send(const std::string& address, messaging::TrafficClass traffic_class,
            pb::Envelope envelope) override;
  // Cancels every stream, and drops all envelopes that are sent afterwards.
  void Close();

 private:
  class PeerConnection;
  using ConnectionKey = std::pair<std::string, messaging::TrafficClass>;

  // Keeps a closed `connection` alive until its stream has ended.
  static Task<> RunConnection(std::shared_ptr<PeerConnection> connection);
  void RemoveExpiredEntries();
  void DropOldestEnvelopes();

  EventLoop& loop_;
  const NodeCredentials& credentials_;
  const size_t bytes_max_;
  size_t item_bytes_ = 0;
  std::map<ConnectionKey, std::shared_ptr<PeerConnection>> connections_;
  bool is_closed_ = false;
  TaskScope tasks_;
};

}  // namespace gyre::transport
