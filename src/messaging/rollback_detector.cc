#include "src/messaging/rollback_detector.h"

#include <algorithm>

namespace gyre::messaging {
namespace {

bool CoversPosition(const pb::DurablePosition& reached, const pb::DurablePosition& observed) {
  return reached.sequence() >= observed.sequence() && reached.clock() >= observed.clock();
}

bool CoversPosition(const pb::RunPosition& reached, const pb::RunPosition& observed) {
  return reached.instance().nonce() == observed.instance().nonce() &&
         CoversPosition(reached.position(), observed.position());
}

}  // namespace

RollbackDetector::RollbackDetector(const pb::Identity& identity,
                                   const pb::AddressBook& address_book,
                                   std::function<pb::DurablePosition()> get_position)
    : identity_(identity), get_position_(std::move(get_position)) {
  for (const pb::RunPosition& observed : address_book.observed()) {
    peers_[observed.instance().id()].observed = observed;
  }
}

void RollbackDetector::MarkVerified() {
  VerificationState expected = VerificationState::kUnverified;
  state_.compare_exchange_strong(expected, VerificationState::kVerified);
}

void RollbackDetector::FillEnvelopeHeader(pb::Envelope& envelope) {
  if (GetState() == VerificationState::kVerified) *envelope.mutable_position() = get_position_();
  const std::lock_guard lock(mutex_);
  const auto peer = peers_.find(envelope.to());
  if (peer == peers_.end()) return;
  if (peer->second.observed) *envelope.mutable_observed() = *peer->second.observed;
  if (peer->second.predecessor) *envelope.mutable_predecessor() = *peer->second.predecessor;
}

bool RollbackDetector::VerifyOwnHistory(const pb::Envelope& envelope) {
  const pb::RunPosition& observed = envelope.observed();
  if (observed.instance().id() != identity_.id()) return true;
  std::optional<pb::RunPosition> predecessor;
  if (observed.instance().nonce() == identity_.nonce()) {
    // A virtual machine that is resumed from a snapshot rolls back within one run.
    if (!CoversPosition(get_position_(), observed.position())) return false;
  } else {
    predecessor = FindRunEnd(observed);
    if (!predecessor || !CoversPosition(*predecessor, observed)) return false;
  }
  const std::lock_guard lock(mutex_);
  peers_[envelope.from().id()].predecessor = std::move(predecessor);
  return true;
}

std::optional<pb::RunPosition> RollbackDetector::FindRunEnd(const pb::RunPosition& observed) const {
  const auto& runs = identity_.earlier_runs();
  const auto get_boot_count = [](const pb::RunPosition& run) {
    return run.instance().boot_count();
  };
  // An entry with nonce 0 represents all runs up to its boot count, which are not verified.
  if (!runs.empty() && runs[0].instance().nonce() == 0 &&
      get_boot_count(observed) <= get_boot_count(runs[0])) {
    return observed;
  }
  const auto run = std::ranges::lower_bound(runs, get_boot_count(observed), {}, get_boot_count);
  return run == runs.end() ? std::nullopt : std::optional(*run);
}

RollbackDetector::SenderTrust RollbackDetector::VerifySender(const pb::Envelope& envelope) {
  const pb::NodeInstance& sender = envelope.from();
  const std::lock_guard lock(mutex_);
  std::optional<pb::RunPosition>& observed = peers_[sender.id()].observed;
  if (!envelope.has_position()) {
    // Protocol 1 has no positions. A node that is downgraded to it continues its boot count.
    const bool is_later_run = !observed || sender.boot_count() > observed->instance().boot_count();
    return !HasHistoryCheck(sender) && is_later_run ? SenderTrust::kTrusted
                                                    : SenderTrust::kUntrusted;
  }
  const bool is_new_run = !observed || observed->instance().nonce() != sender.nonce();
  if (is_new_run) {
    if (observed && !CoversPosition(envelope.predecessor(), *observed))
      return SenderTrust::kUntrusted;
    *observed.emplace().mutable_instance() = sender;
  }
  pb::DurablePosition& position = *observed->mutable_position();
  if (is_new_run || !CoversPosition(position, envelope.position())) {
    position.set_sequence(std::max(position.sequence(), envelope.position().sequence()));
    position.set_clock(std::max(position.clock(), envelope.position().clock()));
    is_dirty_ = true;
  }
  return is_new_run ? SenderTrust::kTrustedNewRun : SenderTrust::kTrusted;
}

void RollbackDetector::RemovePeer(membership::NodeId id) {
  const std::lock_guard lock(mutex_);
  peers_.erase(id);
}

void RollbackDetector::ExportObservations(pb::AddressBook& address_book) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, peer] : peers_) {
    if (peer.observed) *address_book.add_observed() = *peer.observed;
  }
}

}  // namespace gyre::messaging
