#pragma once

// Internal to the library.

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "src/client/internal/node_channel.h"
#include "src/client/internal/operation.h"

namespace gyre::client {

// Prevents routing and retries from reordering the operations on an item. A node preserves the
// order within a stream, so any number may be in flight on one channel. An operation that needs a
// different channel, or a retry, is held until it cannot be reordered, and later operations on the
// item queue behind it. Not thread-safe.
class KeyOrderTracker {
 public:
  // Enqueues a new operation on `preferred_channel` or on its item's current channel, or holds it.
  void SendOperation(OperationPtr operation, NodeChannel& preferred_channel);

  // Records that the sent `operation` has completed and will not be retried.
  void RecordCompletion(const Operation& operation, bool may_have_applied);

  // Holds `operation`, which is safe to repeat, for resending at its `retry_at`.
  void ScheduleRetry(OperationPtr operation);

  // Returns true if the sent `operation` can be resent on another channel now without reordering.
  bool CanReroute(const Operation& operation) const;

  // Sends the held operations that have become eligible, either of all items or only of those whose
  // last in-flight operation has just completed. `choose_channel` returns the preferred channel, or
  // null.
  enum class ReleaseScope { kAll, kJustDrained };
  void ReleaseHeldOperations(ReleaseScope scope, Clock::time_point now,
                             absl::FunctionRef<NodeChannel*(const Operation&)> choose_channel);

  // Removes and returns the held operations that satisfy `should_fail` or IsSuperseded.
  std::vector<OperationPtr> TakeFailedOperations(absl::FunctionRef<bool(Operation&)> should_fail);

 private:
  // Two reads may be reordered, and so may two increments.
  enum OperationKind { kRead, kIncrement, kOther, kKindCount };

  struct KindState {
    uint32_t in_flight_count = 0;
    uint32_t ordered_count = 0;  // The subset with CallOptions::ordered.
    uint64_t newest_applied_id = 0;
  };
  struct ItemState {
    std::array<KindState, kKindCount> kinds;
    uint32_t in_flight_count = 0;
    // Valid while in_flight_count > 0: the highest id sent, and the channel if all in-flight
    // operations share one (otherwise null).
    uint64_t newest_sent_id = 0;
    NodeChannel* channel = nullptr;
  };
  using HeldOperations = std::map<uint64_t, OperationPtr>;  // Keyed by operation id.

  static OperationKind GetKind(const Operation& operation);
  // Returns true if `predicate` holds for a kind that must not be reordered with `operation`.
  static bool HasConflict(const ItemState& item, const Operation& operation,
                          absl::FunctionRef<bool(const KindState&)> predicate);
  // Returns true if in-flight operations prevent sending `operation` on a different channel.
  static bool IsBlocked(const ItemState& item, const Operation& operation);
  // Returns true if `operation` is ordered and a later conflicting operation may have been applied.
  static bool IsSuperseded(const ItemState& item, const Operation& operation);
  static NodeChannel* SelectChannel(const ItemState& item, const Operation& operation,
                                    NodeChannel& preferred_channel);
  static bool TrySend(ItemState& item, OperationPtr& operation, NodeChannel& preferred_channel);
  static void RemoveInFlight(ItemState& item, const Operation& operation);

  void HoldOperation(OperationPtr operation);

  // Keyed by Operation::item_hash. A collision only orders two unrelated items unnecessarily.
  absl::flat_hash_map<uint64_t, ItemState> items_;  // Items with operations in flight or held.
  absl::flat_hash_map<uint64_t, HeldOperations> held_;
  std::vector<uint64_t> drained_item_hashes_;
};

}  // namespace gyre::client
