#pragma once

#include <functional>
#include <utility>

#include "membership/ring/ring.h"
#include "runtime/synchronization.h"
#include "src/messaging/message_sender.h"
#include "src/replication/wire.h"

namespace gyre::replication {

// What the background services know about the ring and the liveness of its nodes. Confined to the
// node's first event loop.
class RingView {
 public:
  // `ring` must refer to that loop's current ring. `generation` is the number of times that this
  // node has discarded its store.
  RingView(Loop& loop, const membership::RingPtr& ring,
           const messaging::MessageSender& message_sender, uint64_t generation,
           std::function<bool(NodeId)> is_dead,
           std::function<Task<absl::Status>()> save_retention_floor)
      : loop_(loop),
        ring_(ring),
        message_sender_(message_sender),
        generation_(generation),
        is_dead_(std::move(is_dead)),
        save_retention_floor_(std::move(save_retention_floor)),
        ring_changed_(loop) {}

  Loop& GetLoop() const { return loop_; }
  NodeId GetSelfId() const { return message_sender_.GetSelf().id(); }
  const membership::RingPtr& GetRing() const { return ring_; }
  // Whether `layout` lists this node with its current store.
  bool IsMemberOf(const membership::Layout& layout) const {
    return membership::HasMember(layout, GetSelfId(), generation_);
  }

  // Liveness according to gossip, so only a hint.
  bool IsDead(NodeId id) const { return is_dead_(id); }
  membership::ReplicaSet SelectLiveNodes(membership::ReplicaSet nodes) const;
  // Whether this node is the first live replica of `range`, which runs its repair and TTL expiry.
  bool IsRepairCoordinator(const membership::Ring& ring, RangeId range) const;
  // Returns UNAVAILABLE, with the reason, if too few nodes of `group` are alive for a quorum.
  absl::Status CheckQuorumAlive(const membership::QuorumGroup& group) const;

  // Makes the node's retention floor durable. Call it before relying on data that was copied from
  // other replicas, which lacks the result rows below their floors.
  Task<absl::Status> SaveRetentionFloor() const { return save_retention_floor_(); }

  // The latest epoch that every loop has applied, with all writes accepted in earlier epochs
  // durable. A scan in a higher epoch could miss a write that has yet to be acknowledged.
  uint64_t GetFencedEpoch() const { return fenced_epoch_; }
  void SetFencedEpoch(uint64_t epoch) {
    fenced_epoch_ = epoch;
    NotifyRingChanged();
  }
  void NotifyRingChanged() { ring_changed_.NotifyAll(); }
  // Resumes when the ring or the fenced epoch changes, or after `timeout`.
  AsyncConditionVariable::Waiter WaitForRingChange(Duration timeout) {
    return ring_changed_.WaitFor(timeout);
  }

 private:
  Loop& loop_;
  const membership::RingPtr& ring_;
  const messaging::MessageSender& message_sender_;
  const uint64_t generation_;
  const std::function<bool(NodeId)> is_dead_;
  const std::function<Task<absl::Status>()> save_retention_floor_;
  uint64_t fenced_epoch_ = 0;
  AsyncConditionVariable ring_changed_;
};

}  // namespace gyre::replication
