#include "src/messaging/message_sender.h"

#include <algorithm>

namespace gyre::messaging {
namespace {

// Envelopes beyond this limit are dropped, which the protocols tolerate as message loss.
constexpr size_t kDeferredBytesMax = size_t{4} << 20;
constexpr size_t kEnvelopeOverheadBytes = 400;

TrafficClass GetTrafficClass(const pb::Envelope& envelope) {
  if (envelope.has_requests() || envelope.has_replies()) return TrafficClass::kData;
  return envelope.rpc_response().has_scan() ? TrafficClass::kBulk : TrafficClass::kControl;
}

}  // namespace

MessageSender::MessageSender(Loop& loop, Network& network, HybridLogicalClock& clock,
                             RollbackDetector& rollback_detector, const LoadLimit& load_limit,
                             const RetentionFloor& retention_floor, pb::NodeInstance self,
                             std::function<void(pb::Envelope)> deliver_locally)
    : loop_(loop),
      network_(network),
      clock_(clock),
      rollback_detector_(rollback_detector),
      load_limit_(load_limit),
      retention_floor_(retention_floor),
      self_(std::move(self)),
      deliver_locally_(std::move(deliver_locally)) {}

void MessageSender::Send(NodeId to, pb::Envelope envelope) {
  if (const pb::NodeInstance* instance = FindInstance(to)) Send(*instance, std::move(envelope));
}

void MessageSender::Send(const pb::NodeInstance& to, pb::Envelope envelope) {
  if (rollback_detector_.GetState() != RollbackDetector::VerificationState::kVerified &&
      !envelope.has_history_check()) {
    deferred_bytes_ += envelope.ByteSizeLong() + kEnvelopeOverheadBytes;
    if (deferred_bytes_ <= kDeferredBytesMax) deferred_.emplace_back(to, std::move(envelope));
    return;
  }
  // Uses the highest version that both nodes support. Every node supports version 1.
  envelope.set_protocol(std::clamp(to.protocol(), 1U, self_.protocol()));
  envelope.set_cluster_id(directory_->cluster_id);
  envelope.set_state_version(directory_->state_version);
  envelope.set_clock(clock_.GetTime(loop_));
  *envelope.mutable_from() = self_;
  envelope.set_to(to.id());
  if (to.nonce() == self_.nonce()) {
    loop_.Post([this, envelope = std::move(envelope)]() mutable {
      deliver_locally_(std::move(envelope));
    });
  } else {
    rollback_detector_.FillEnvelopeHeader(envelope);
    envelope.set_retention_floor(retention_floor_.GetMicros());
    const TrafficClass traffic_class = GetTrafficClass(envelope);
    if (traffic_class == TrafficClass::kData) {
      envelope.set_load_limit(load_limit_.GetLimit(
          envelope.has_requests() ? LoadLimit::Origin::kLocalLoop : LoadLimit::Origin::kRequest,
          loop_.GetTime()));
    }
    network_.Send(to.address(), traffic_class, std::move(envelope));
  }
}

void MessageSender::SendDeferredEnvelopes() {
  for (auto& [to, envelope] : std::exchange(deferred_, {})) Send(to, std::move(envelope));
}

std::string MessageSender::DescribeNode(NodeId id) const {
  const pb::NodeInstance* instance = FindInstance(id);
  return instance != nullptr ? instance->address() : membership::FormatId(id);
}

const pb::NodeInstance* MessageSender::FindInstance(NodeId id) const {
  if (id == self_.id()) return &self_;
  const auto found = directory_->peers.find(id);
  return found == directory_->peers.end() ? nullptr : &found->second;
}

}  // namespace gyre::messaging
