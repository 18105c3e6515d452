#include "src/replication/quorum/quorum_client.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "runtime/format.h"

namespace gyre::replication {
namespace {

using Opcode = ReplicaRequest::Opcode;
using ReplyCode = ReplicaReply::ReplyCode;

constexpr Duration kCheckInterval = 5ms;
constexpr Duration kScanHedgeDelay = 50ms;
// Peer streams rarely lose messages, so the retransmit timeout is long. It scales with
// `latency_ewma_`, or retransmissions would add to the load that delays the replies.
constexpr Duration kRetransmitTimeoutMin = 200ms;
constexpr Duration kRetransmitTimeoutMax = 2s;
constexpr uint64_t kRequestIdStride = uint64_t{1} << 32;
// A reply of at most `buffered_reply_bytes_max_` divided by this is never deferred.
constexpr size_t kSmallReplyDivisor = 1024;

absl::Status MakeRingChangedError() { return absl::CancelledError("the ring changed"); }

int ComputeRequiredAckCount(const membership::QuorumGroup& group, ConsistencyLevel level) {
  if (level == ConsistencyLevel::kOne) return std::min<size_t>(1, group.quorum_size);
  return level == ConsistencyLevel::kAll ? std::max(group.nodes.size(), group.quorum_size)
                                         : group.quorum_size;
}

}  // namespace

QuorumClient::QuorumClient(Loop& loop, uint32_t loop_index,
                           messaging::MessageSender& message_sender, membership::RingPtr ring,
                           const ReplicationOptions& options)
    : loop_(loop),
      loop_index_(loop_index),
      bounded_loads_enabled_(options.hot_key_mitigation_enabled),
      buffered_reply_bytes_max_(options.reply_bytes_max),
      message_sender_(message_sender),
      ring_(std::move(ring)),
      batcher_(loop, message_sender.GetSelf().id(),
               std::bind_front(&QuorumClient::SendBatch, this)) {}

void QuorumClient::UpdateRing(membership::RingPtr ring) {
  batcher_.FlushAllPeers();  // Buffered requests must carry the epoch that chose their recipients.
  ring_ = std::move(ring);
  // Completing a call may append to `calls_`.
  for (size_t i = 0; i < calls_.size(); ++i) {
    QuorumCall& call = calls_[i];
    if (!call.is_active || call.epoch == ring_->GetEpoch()) continue;
    if (call.has_fixed_epoch) {
      CompleteCall(call, MakeRingChangedError());
    } else {
      SetBufferedBytes(call, 0);
      ClearInFlight(call, call.in_flight_mask);
      SendToReplicas(call);
      ScheduleCheck(call);
    }
  }
}

QuorumClient::QuorumAwaiter QuorumClient::SendToQuorum(const ReplicaRequest& request,
                                                       ConsistencyLevel level,
                                                       RequestContext context) {
  QuorumCall& call = StartCall(request, context);
  call.level = level;
  call.has_fixed_epoch = false;
  SendToReplicas(call);
  return {*this, call};
}

QuorumClient::QuorumAwaiter QuorumClient::SendToGroup(const ReplicaRequest& request,
                                                      const membership::QuorumGroup& group,
                                                      uint64_t epoch, RequestContext context) {
  QuorumCall& call = StartCall(request, context);
  call.has_fixed_epoch = true;
  call.epoch = epoch;
  call.peers.clear();
  call.requested_mask = 0;
  call.tracker = QuorumTracker(AddReplicas(call, group, ConsistencyLevel::kQuorum), {});
  if (epoch == ring_->GetEpoch()) {
    EnqueueRequest(call, call.tracker.GetAllReplicasMask());
  } else {
    CompleteCall(call, MakeRingChangedError());
  }
  return {*this, call};
}

QuorumClient::QuorumCall& QuorumClient::StartCall(const ReplicaRequest& request,
                                                  RequestContext context) {
  if (free_calls_.empty()) {
    free_calls_.push_back(&calls_.emplace_back());
    free_calls_.back()->request.id = calls_.size() - 1;
  }
  QuorumCall& call = *free_calls_.back();
  free_calls_.pop_back();
  const uint64_t id = call.request.id + kRequestIdStride;
  call.request = request;
  call.request.id = id;
  call.context = context;
  call.is_active = true;
  call.is_rejected = call.has_discarded_replies = false;
  call.send_time = loop_.GetTime();
  call.retransmit_timeout = {std::max(4 * latency_ewma_, kRetransmitTimeoutMin),
                             kRetransmitTimeoutMax};
  call.continuation = nullptr;
  ScheduleCheck(call);
  return call;
}

QuorumTracker::Requirement QuorumClient::AddReplicas(QuorumCall& call,
                                                     const membership::QuorumGroup& group,
                                                     ConsistencyLevel level) {
  QuorumTracker::Requirement requirement{.ack_count = ComputeRequiredAckCount(group, level)};
  for (const NodeId id : group.nodes) {
    ReplicaPeer& peer = peers_[id];
    peer.id = id;
    const size_t index = std::ranges::find(call.peers, &peer) - call.peers.begin();
    if (index == call.peers.size()) call.peers.push_back(&peer);
    requirement.replica_mask |= 1U << index;
  }
  return requirement;
}

void QuorumClient::SendToReplicas(QuorumCall& call) {
  // If all ranges have the same replicas, always using range 0 avoids CPU cache misses.
  const RangeId range =
      IsFullyReplicated() && !ring_->IsJointQuorum() ? 0 : call.request.ComputeRangeId(*ring_);
  call.epoch = ring_->GetEpoch();
  call.peers.clear();
  call.requested_mask = 0;
  const QuorumTracker::Requirement old_replicas =
      AddReplicas(call, ring_->GetOldReplicas(range), call.level);
  QuorumTracker::Requirement new_replicas;
  // Joint quorum: the call needs a quorum of the old replicas and a quorum of the new ones.
  if (ring_->IsJointQuorum())
    new_replicas = AddReplicas(call, ring_->GetNewReplicas(range), call.level);
  call.tracker = QuorumTracker(old_replicas, new_replicas);

  const Opcode opcode = call.request.opcode;
  if (opcode != Opcode::kRead && opcode != Opcode::kGetClock && opcode != Opcode::kScan) {
    return EnqueueRequest(call, call.tracker.GetAllReplicasMask());
  }
  // In a fully replicated ring, a hot key loads the same nodes as any other key.
  const ReplicaSelector selector{message_sender_.GetSelf().id(),
                                 bounded_loads_enabled_ && !IsFullyReplicated()};
  EnqueueRequest(call, selector.ChooseReadReplicas(call.tracker, call.peers, loop_.GetTime()));
}

void QuorumClient::ClearInFlight(QuorumCall& call, uint16_t mask) {
  mask &= call.in_flight_mask;
  call.in_flight_mask &= ~mask;
  for (; mask != 0; mask &= mask - 1) --call.peers[std::countr_zero(mask)]->in_flight_count;
}

void QuorumClient::EnqueueRequest(QuorumCall& call, uint16_t mask) {
  call.requested_mask |= mask;
  ClearInFlight(call, mask);
  call.in_flight_mask |= mask;
  for (; mask != 0; mask &= mask - 1) {
    ReplicaPeer& peer = *call.peers[std::countr_zero(mask)];
    ++peer.in_flight_count;
    batcher_.EnqueueRequest(peer, call.request);
  }
}

void QuorumClient::SendBatch(NodeId to, const std::string& batch) {
  pb::Envelope envelope;
  pb::ItemBatch& requests = *envelope.mutable_requests();
  requests.set_epoch(ring_->GetEpoch());
  requests.set_instance_nonce(message_sender_.GetSelf().nonce());
  requests.set_loop_index(loop_index_);
  requests.set_payload(batch);
  message_sender_.Send(to, std::move(envelope));
}

void QuorumClient::HandleReplies(NodeId from, uint64_t clock, const pb::ItemBatch& replies) {
  const auto found = peers_.find(from);
  if (found == peers_.end() || replies.instance_nonce() != message_sender_.GetSelf().nonce())
    return;
  ReplicaPeer* peer = &found->second;
  peer->unresponsive_since = Time::max();
  std::string_view encoded = replies.payload();
  for (ReplicaReply reply; DecodeBatchEntry(encoded, reply);) {
    if (reply.id % kRequestIdStride >= calls_.size()) continue;
    QuorumCall& call = calls_[reply.id % kRequestIdStride];
    if (!call.is_active || call.request.id != reply.id || call.epoch != replies.epoch()) continue;
    const size_t index = std::ranges::find(call.peers, peer) - call.peers.begin();
    if (index < call.peers.size())
      RecordReply(call, 1U << index, reply, clock, replies.wall_time_micros());
  }
}

void QuorumClient::RecordReply(QuorumCall& call, uint16_t peer_bit, const ReplicaReply& reply,
                               uint64_t clock, uint64_t wall_time_micros) {
  QuorumTracker& tracker = call.tracker;
  if ((tracker.GetAckMask() & peer_bit) != 0) return;
  ClearInFlight(call, peer_bit);
  if (reply.code == ReplyCode::kRejected) {
    call.is_rejected = true;
    return CompleteCall(call, absl::UnavailableError("a replica rejected the request's timestamp"));
  }
  if (reply.code == ReplyCode::kKeyspaceDropped) {
    return CompleteCall(call, absl::NotFoundError("the keyspace has been dropped"));
  }
  const size_t bytes = reply.record.size() + reply.page.size();
  const bool should_defer = bytes > buffered_reply_bytes_max_ / kSmallReplyDivisor &&
                            ShouldDeferReply(call) && !tracker.IsSatisfiedBy(peer_bit);
  if (reply.code == ReplyCode::kNotReady || should_defer) {
    call.requested_mask &= ~peer_bit;
    return ScheduleCheck(call);
  }
  if (reply.code == ReplyCode::kStorageError || reply.code == ReplyCode::kUnsupported) {
    tracker.RecordStorageError(peer_bit);
    if (tracker.HasTooManyStorageErrors()) return CompleteCall(call, MakeQuorumError(call));
    return EnqueueRequest(call, tracker.GetAllReplicasMask() & ~call.requested_mask);
  }

  if (call.request.opcode == Opcode::kScan) {
    tracker.RecordPage(reply.page);
  } else if (!tracker.RecordRequestLog(reply.page)) {
    return;
  }
  tracker.RecordAck(peer_bit, reply, clock, wall_time_micros);
  if (!tracker.HasQuorum()) return SetBufferedBytes(call, tracker.CountBufferedBytes());
  latency_ewma_ += (loop_.GetTime() - call.send_time - latency_ewma_) / 16;
  CompleteCall(call, absl::OkStatus());
}

void QuorumClient::ScheduleCheck(QuorumCall& call) {
  if (call.is_linked()) return;
  unchecked_calls_.push_back(call);
  if (std::exchange(is_check_scheduled_, true)) return;
  loop_.ScheduleAfter(kCheckInterval, [this] {
    is_check_scheduled_ = false;
    CallList due_calls = std::move(unchecked_calls_);
    while (!due_calls.empty()) CheckTimeouts(due_calls.front());
  });
}

void QuorumClient::CheckTimeouts(QuorumCall& call) {
  call.unlink();
  const Time now = loop_.GetTime();
  if (call.context.IsExpired(now)) {
    return CompleteCall(
        call, call.context.IsCancelled() ? call.context.MakeExpiryError() : MakeQuorumError(call));
  }
  const uint16_t unacknowledged_mask =
      call.tracker.GetAllReplicasMask() & ~call.tracker.GetAckMask();
  if (now - call.send_time >= call.retransmit_timeout.GetDelay()) {
    call.send_time = now;
    call.retransmit_timeout.IncreaseDelay();
    if (call.buffered_bytes == 0 || buffered_reply_bytes_ <= buffered_reply_bytes_max_) {
      EnqueueRequest(call, unacknowledged_mask);
    } else {
      // The reply buffer is over its limit and this call may never complete. It discards its
      // replies and sends nothing until its next timeout, so that other calls can proceed.
      call.tracker.TakeResult();
      call.has_discarded_replies = true;
      call.requested_mask = call.tracker.GetAllReplicasMask();
      SetBufferedBytes(call, 0);
    }
  } else if (now - call.send_time >=
                 (call.request.opcode == Opcode::kScan ? kScanHedgeDelay : kHedgeDelay) &&
             !ShouldDeferReply(call)) {
    EnqueueRequest(call, unacknowledged_mask & ~call.requested_mask);
  }

  if ((unacknowledged_mask & ~call.requested_mask) != 0) return ScheduleCheck(call);
  loop_.StartTimer(
      call.timer,
      std::min(call.context.deadline, call.send_time + call.retransmit_timeout.GetDelay()),
      [this, &call] { CheckTimeouts(call); });
  if (call.context.cancellation != nullptr && !call.on_cancelled) {
    call.on_cancelled.emplace(call.context.cancellation->get_token(),
                              CancellationHandler{this, &call});
  }
}

absl::Status QuorumClient::MakeQuorumError(const QuorumCall& call) const {
  const bool is_storage_failure = call.tracker.HasTooManyStorageErrors();
  const uint16_t failed_mask =
      is_storage_failure ? call.tracker.GetStorageErrorMask() : ~call.tracker.GetAckMask();
  std::vector<std::string> failed_replicas;
  for (const auto [index, peer] : std::views::enumerate(call.peers)) {
    if ((failed_mask >> index & 1) != 0)
      failed_replicas.push_back(message_sender_.DescribeNode(peer->id));
  }
  if (failed_replicas.empty())
    return absl::UnavailableError("too few replicas still have their data");
  return absl::UnavailableError(
      FormatText("too few replicas answered: {} {}",
                 is_storage_failure ? "the disk is full or damaged on" : "no reply from",
                 JoinText(failed_replicas, ", ")));
}

void QuorumClient::CompleteCall(QuorumCall& call, absl::Status status) {
  call.is_active = false;
  call.unlink();
  call.timer.Cancel();
  call.on_cancelled.reset();
  SetBufferedBytes(call, 0);
  ClearInFlight(call, call.in_flight_mask);
  call.status = std::move(status);
  if (call.continuation) call.continuation.resume();
}

QuorumResult QuorumClient::ReleaseCall(QuorumCall& call) {
  free_calls_.push_back(&call);
  QuorumResult result = call.tracker.TakeResult();
  result.status = std::move(call.status);
  result.is_rejected = call.is_rejected;
  return result;
}

}  // namespace gyre::replication
