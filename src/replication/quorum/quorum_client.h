#pragma once

#include <boost/intrusive/list.hpp>
#include <coroutine>
#include <cstdint>
#include <deque>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "runtime/backoff.h"
#include "src/messaging/message_sender.h"
#include "src/replication/operation.h"
#include "src/replication/options.h"
#include "src/replication/quorum/peer_batcher.h"
#include "src/replication/quorum/replica_selector.h"
#include "src/replication/wire.h"

namespace gyre::replication {

// Sends requests to replicas and collects a quorum of replies. The requests of one event loop
// iteration go to each peer as one batch. Reads are hedged: they go to a minimal quorum first, and
// to the other replicas after a delay. Unanswered requests are retransmitted until their context
// expires.
class QuorumClient {
  struct QuorumCall;

 public:
  // Must be awaited immediately. The buffers that the request points to must stay valid until the
  // QuorumResult is returned.
  class [[nodiscard]] QuorumAwaiter {
   public:
    QuorumAwaiter(QuorumClient& quorum_client, QuorumCall& call)
        : quorum_client_(quorum_client), call_(call) {}
    bool await_ready() const { return !call_.is_active; }
    void await_suspend(std::coroutine_handle<> continuation) { call_.continuation = continuation; }
    QuorumResult await_resume() { return quorum_client_.ReleaseCall(call_); }

   private:
    QuorumClient& quorum_client_;
    QuorumCall& call_;
  };

  QuorumClient(Loop& loop, uint32_t loop_index, messaging::MessageSender& message_sender,
               membership::RingPtr ring, const ReplicationOptions& options);

  Loop& GetLoop() const { return loop_; }
  const membership::RingPtr& GetRing() const { return ring_; }
  void UpdateRing(membership::RingPtr ring);

  // Sends `request` to the replicas of its range. While the ring is in the joint quorum phase, both
  // the old and the new replicas must satisfy `level`. If the epoch changes, the call discards its
  // replies and restarts under the new ring.
  QuorumAwaiter SendToQuorum(const ReplicaRequest& request, ConsistencyLevel level,
                             RequestContext context);
  // Sends `request` to all of `group` and waits for its quorum. Fails with CANCELLED unless the
  // ring's epoch equals `epoch` throughout the call.
  QuorumAwaiter SendToGroup(const ReplicaRequest& request, const membership::QuorumGroup& group,
                            uint64_t epoch, RequestContext context);

  void HandleReplies(NodeId from, uint64_t clock, const pb::ItemBatch& replies);

 private:
  struct CancellationHandler {
    void operator()() const { client->ScheduleCheck(*call); }
    QuorumClient* client;
    QuorumCall* call;
  };

  // Bit i of every mask stands for peers[i].
  struct QuorumCall : boost::intrusive::list_base_hook<
                          boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
    ReplicaRequest request;
    RequestContext context;
    ConsistencyLevel level = ConsistencyLevel::kQuorum;
    bool has_fixed_epoch = false;
    bool is_active = false;
    uint16_t requested_mask = 0;  // A bit is cleared on a kNotReady or deferred reply.
    uint16_t in_flight_mask = 0;  // Counted in ReplicaPeer::in_flight_count.
    uint64_t epoch = 0;
    absl::InlinedVector<ReplicaPeer*, 6> peers;
    QuorumTracker tracker;
    size_t buffered_bytes = 0;  // Counted in `buffered_reply_bytes_`.
    Time send_time{};
    ExponentialBackoff retransmit_timeout{{}, {}};
    absl::Status status;
    bool is_rejected = false;
    bool has_discarded_replies = false;
    std::coroutine_handle<> continuation;
    // These two are set only for a call that has outlasted its first check.
    Timer timer;
    std::optional<std::stop_callback<CancellationHandler>> on_cancelled;
  };
  using CallList = boost::intrusive::list<QuorumCall, boost::intrusive::constant_time_size<false>>;

  bool IsFullyReplicated() const {
    return ring_->GetCurrentLayout().GetNodeIds().size() ==
           ring_->GetCurrentLayout().GetEffectiveReplicaCount();
  }
  QuorumCall& StartCall(const ReplicaRequest& request, RequestContext context);
  QuorumTracker::Requirement AddReplicas(QuorumCall& call, const membership::QuorumGroup& group,
                                         ConsistencyLevel level);
  void SendToReplicas(QuorumCall& call);
  static void ClearInFlight(QuorumCall& call, uint16_t mask);
  void EnqueueRequest(QuorumCall& call, uint16_t mask);
  void SendBatch(NodeId to, const std::string& batch);
  void RecordReply(QuorumCall& call, uint16_t peer_bit, const ReplicaReply& reply, uint64_t clock,
                   uint64_t wall_time_micros);
  // Returns true if `buffered_reply_bytes_` exceeds its limit and `call` has no acknowledgement
  // yet. Calls that already buffer replies complete first. This bounds memory, since small requests
  // can produce gigabytes of replies. Calls that may never complete get only half of the limit, or
  // they would take turns in keeping the others out.
  bool ShouldDeferReply(const QuorumCall& call) const {
    const size_t bytes_max = buffered_reply_bytes_max_ / (call.has_discarded_replies ? 2 : 1);
    return buffered_reply_bytes_ > bytes_max && call.tracker.GetAckMask() == 0;
  }
  void SetBufferedBytes(QuorumCall& call, size_t bytes) {
    buffered_reply_bytes_ += bytes - std::exchange(call.buffered_bytes, bytes);
  }
  // Calls CheckTimeouts within kCheckInterval. Most calls complete earlier, and so need no timer.
  void ScheduleCheck(QuorumCall& call);
  // Expires, retransmits or hedges `call`, and schedules its next check.
  void CheckTimeouts(QuorumCall& call);
  absl::Status MakeQuorumError(const QuorumCall& call) const;
  void CompleteCall(QuorumCall& call, absl::Status status);
  QuorumResult ReleaseCall(QuorumCall& call);

  Loop& loop_;
  const uint32_t loop_index_;
  const bool bounded_loads_enabled_;
  const size_t buffered_reply_bytes_max_;
  messaging::MessageSender& message_sender_;
  membership::RingPtr ring_;
  absl::node_hash_map<NodeId, ReplicaPeer> peers_;
  PeerBatcher batcher_;
  // The low 32 bits of a request id are its call's index here. The high 32 bits count the reuses of
  // that element.
  std::deque<QuorumCall> calls_;
  std::vector<QuorumCall*> free_calls_;
  CallList unchecked_calls_;
  bool is_check_scheduled_ = false;
  size_t buffered_reply_bytes_ = 0;  // The sum over all active calls.
  Duration latency_ewma_{};          // Moving average of the time from `send_time` to a quorum.
};

}  // namespace gyre::replication
