#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "src/messaging/hybrid_logical_clock.h"
#include "src/messaging/load_limit.h"
#include "src/messaging/network.h"
#include "src/messaging/retention_floor.h"
#include "src/messaging/rollback_detector.h"

namespace gyre::messaging {

using membership::NodeId;

// The data that each loop needs to address and validate messages. It is replaced, never modified.
struct PeerDirectory {
  uint64_t cluster_id = 0;
  uint64_t state_version = 0;
  uint32_t protocol_min = 0;  // Of the nodes whose messages are accepted.
  absl::flat_hash_map<NodeId, pb::NodeInstance> peers;
};

// Sends messages from one loop, filling in each envelope's header. Until `rollback_detector` has
// verified this node, it defers every message except HistoryCheck, so that a rolled-back node sends
// no vote.
class MessageSender {
 public:
  // Messages to this node bypass the network: `deliver_locally` is posted to the same loop.
  MessageSender(Loop& loop, Network& network, HybridLogicalClock& clock,
                RollbackDetector& rollback_detector, const LoadLimit& load_limit,
                const RetentionFloor& retention_floor, pb::NodeInstance self,
                std::function<void(pb::Envelope)> deliver_locally);

  const pb::NodeInstance& GetSelf() const { return self_; }
  const PeerDirectory& GetPeerDirectory() const { return *directory_; }
  void SetPeerDirectory(std::shared_ptr<const PeerDirectory> directory) {
    directory_ = std::move(directory);
  }

  // Drops `envelope` if the address of `to` is unknown.
  void Send(NodeId to, pb::Envelope envelope);
  // If `to.id()` is 0, the recipient is whichever node listens on `to.address()`.
  void Send(const pb::NodeInstance& to, pb::Envelope envelope);

  // Call it once this node is verified.
  void SendDeferredEnvelopes();

  // Returns the node's address if it is known, otherwise its formatted id.
  std::string DescribeNode(NodeId id) const;
  // Returns null if the node is unknown.
  const pb::NodeInstance* FindInstance(NodeId id) const;

 private:
  Loop& loop_;
  Network& network_;
  HybridLogicalClock& clock_;
  RollbackDetector& rollback_detector_;
  const LoadLimit& load_limit_;
  const RetentionFloor& retention_floor_;
  const pb::NodeInstance self_;
  const std::function<void(pb::Envelope)> deliver_locally_;
  std::shared_ptr<const PeerDirectory> directory_ = std::make_shared<PeerDirectory>();
  std::vector<std::pair<pb::NodeInstance, pb::Envelope>> deferred_;
  size_t deferred_bytes_ = 0;
};

}  // namespace gyre::messaging
