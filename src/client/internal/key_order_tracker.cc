#include "src/client/internal/key_order_tracker.h"

#include <algorithm>
#include <utility>

namespace gyre::client {

void KeyOrderTracker::SendOperation(OperationPtr operation, NodeChannel& preferred_channel) {
  // No tracking is needed: the operation has no predecessor, and imposes no order on successors.
  if (!operation->options.ordered && !items_.contains(operation->item_hash)) {
    operation->is_order_tracked = false;
    return preferred_channel.EnqueueOperation(std::move(operation));
  }
  ItemState& item = items_[operation->item_hash];
  if (held_.contains(operation->item_hash) || !TrySend(item, operation, preferred_channel)) {
    HoldOperation(std::move(operation));
  }
}

void KeyOrderTracker::RecordCompletion(const Operation& operation, bool may_have_applied) {
  if (!operation.is_order_tracked) return;
  const auto entry = items_.find(operation.item_hash);
  ItemState& item = entry->second;
  RemoveInFlight(item, operation);
  uint64_t& newest_applied_id = item.kinds[GetKind(operation)].newest_applied_id;
  if (may_have_applied) newest_applied_id = std::max(newest_applied_id, operation.GetId());
  if (item.in_flight_count > 0) return;
  if (held_.contains(operation.item_hash)) {
    drained_item_hashes_.push_back(operation.item_hash);
  } else {
    items_.erase(entry);
  }
}

void KeyOrderTracker::ScheduleRetry(OperationPtr operation) {
  ItemState& item = items_[operation->item_hash];
  if (operation->is_order_tracked) RemoveInFlight(item, *operation);
  uint64_t& newest_applied_id = item.kinds[GetKind(*operation)].newest_applied_id;
  if (operation->may_have_applied)
    newest_applied_id = std::max(newest_applied_id, operation->GetId());
  if (item.in_flight_count == 0) drained_item_hashes_.push_back(operation->item_hash);
  HoldOperation(std::move(operation));
}

bool KeyOrderTracker::CanReroute(const Operation& operation) const {
  if (!operation.is_order_tracked) return true;
  const ItemState& item = items_.at(operation.item_hash);
  return !IsSuperseded(item, operation) && !IsBlocked(item, operation);
}

void KeyOrderTracker::ReleaseHeldOperations(
    ReleaseScope scope, Clock::time_point now,
    absl::FunctionRef<NodeChannel*(const Operation&)> choose_channel) {
  if (scope == ReleaseScope::kAll) {
    for (const auto& [item_hash, held] : held_) drained_item_hashes_.push_back(item_hash);
  }
  for (const uint64_t item_hash : std::exchange(drained_item_hashes_, {})) {
    const auto entry = held_.find(item_hash);
    if (entry == held_.end()) continue;
    ItemState& item = items_.at(item_hash);
    for (HeldOperations& held = entry->second; !held.empty(); held.erase(held.begin())) {
      OperationPtr& operation = held.begin()->second;
      if (operation->retry_at > now || IsSuperseded(item, *operation)) break;
      NodeChannel* preferred_channel = choose_channel(*operation);
      if (preferred_channel == nullptr || !TrySend(item, operation, *preferred_channel)) break;
    }
    if (entry->second.empty()) held_.erase(entry);
  }
}

std::vector<OperationPtr> KeyOrderTracker::TakeFailedOperations(
    absl::FunctionRef<bool(Operation&)> should_fail) {
  std::vector<OperationPtr> failed;
  for (auto next = held_.begin(); next != held_.end();) {
    const auto entry = next++;
    const ItemState& item = items_.at(entry->first);
    for (auto& [id, operation] : entry->second) {
      if (should_fail(*operation) || IsSuperseded(item, *operation)) {
        failed.push_back(std::move(operation));
      }
    }
    std::erase_if(entry->second, [](const auto& held) { return held.second == nullptr; });
    if (!entry->second.empty()) continue;
    if (item.in_flight_count == 0) items_.erase(entry->first);
    held_.erase(entry);
  }
  return failed;
}

KeyOrderTracker::OperationKind KeyOrderTracker::GetKind(const Operation& operation) {
  if (!operation.IsWrite()) return kRead;
  return operation.request.has_increment() ? kIncrement : kOther;
}

bool KeyOrderTracker::IsSuperseded(const ItemState& item, const Operation& operation) {
  return operation.options.ordered && HasConflict(item, operation, [&](const KindState& kind) {
           return kind.newest_applied_id > operation.GetId();
         });
}

bool KeyOrderTracker::IsBlocked(const ItemState& item, const Operation& operation) {
  const bool must_precede_sent =
      operation.options.ordered && operation.GetId() < item.newest_sent_id;
  return HasConflict(item, operation, [&](const KindState& kind) {
    return (must_precede_sent ? kind.in_flight_count : kind.ordered_count) > 0;
  });
}

bool KeyOrderTracker::HasConflict(const ItemState& item, const Operation& operation,
                                  absl::FunctionRef<bool(const KindState&)> predicate) {
  const OperationKind own_kind = GetKind(operation);
  return std::ranges::any_of(std::array{kRead, kIncrement, kOther}, [&](OperationKind kind) {
    return (kind != own_kind || own_kind == kOther) && predicate(item.kinds[kind]);
  });
}

NodeChannel* KeyOrderTracker::SelectChannel(const ItemState& item, const Operation& operation,
                                            NodeChannel& preferred_channel) {
  if (item.in_flight_count == 0) return &preferred_channel;
  if (item.channel != nullptr && operation.GetId() > item.newest_sent_id) {
    if (item.channel == &preferred_channel) return &preferred_channel;
    const bool has_ordered = std::ranges::any_of(item.kinds, &KindState::ordered_count);
    // Hold a read-modify-write: sending it on the current channel could keep a busy item away from
    // its first replica indefinitely.
    if (has_ordered && item.channel->IsResponsive())
      return operation.IsReadModifyWrite() ? nullptr : item.channel;
  }
  return IsBlocked(item, operation) ? nullptr : &preferred_channel;
}

bool KeyOrderTracker::TrySend(ItemState& item, OperationPtr& operation,
                              NodeChannel& preferred_channel) {
  NodeChannel* channel = SelectChannel(item, *operation, preferred_channel);
  if (channel == nullptr) return false;
  const bool is_first = item.in_flight_count++ == 0;
  item.channel = is_first || item.channel == channel ? channel : nullptr;
  item.newest_sent_id = std::max(is_first ? 0 : item.newest_sent_id, operation->GetId());
  KindState& kind = item.kinds[GetKind(*operation)];
  ++kind.in_flight_count;
  kind.ordered_count += operation->options.ordered ? 1 : 0;
  operation->is_order_tracked = true;
  channel->EnqueueOperation(std::move(operation));
  return true;
}

void KeyOrderTracker::RemoveInFlight(ItemState& item, const Operation& operation) {
  KindState& kind = item.kinds[GetKind(operation)];
  --item.in_flight_count;
  --kind.in_flight_count;
  kind.ordered_count -= operation.options.ordered ? 1 : 0;
}

void KeyOrderTracker::HoldOperation(OperationPtr operation) {
  HeldOperations& held = held_[operation->item_hash];
  const uint64_t id = operation->GetId();
  held.emplace(id, std::move(operation));
}

}  // namespace gyre::client
