#pragma once

// A strict serializability checker for transactions on a few items. An operation on one item is a
// transaction of one step.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/history/history.h"

namespace gyre::history {

struct TransactionStep {
  size_t item = 0;
  HistoryEvent::EventKind kind = HistoryEvent::EventKind::kGet;
  // What a put writes, and what a get or an increment returned. An increment adds 1.
  Value value = {};
  int64_t expiry_time = kNever;  // As in HistoryEvent.
};

// Histories omit transactions that definitely had no effect. All calls with one request id are one
// event, which ends at the first answer.
struct TransactionEvent {
  int64_t start = 0;
  int64_t end = kNever;  // kNever if the outcome is unknown. It then takes effect once or never.
  // An item, and the value that it must have for `steps` to run. Otherwise `else_steps` run.
  std::optional<std::pair<size_t, Value>> condition = {};
  std::vector<TransactionStep> steps = {};
  std::vector<TransactionStep> else_steps = {};
  bool succeeded = true;  // Whether `steps` ran, if the outcome is known.
};

// Returns nullopt if `events`, on `item_count` initially absent items, have a serial order that
// respects real time. At most 64 events may have an unknown outcome, and at most 64 others may
// overlap.
std::optional<std::string> FindSerializabilityViolation(std::vector<TransactionEvent> events,
                                                        size_t item_count);

}  // namespace gyre::history
