#pragma once

// The sequential meaning of a transaction, given the states of its items.

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "src/replication/transaction.h"

namespace gyre::replication {

// The state of one item as a transaction sees it.
struct ItemView {
  storage::Record record;
  // The wall time of the item's replicas. Required if an operation on the item has a TTL.
  uint64_t now_micros = 0;
  bool has_changed = false;
};
using ItemViewMap = absl::flat_hash_map<std::string_view, ItemView>;

// Evaluates the conditions, and applies one branch to `items`, which has every key of
// `transaction`. A changed record points into the result. After an error, no item counts as
// changed.
Result<TransactionResult> EvaluateTransaction(const Transaction& transaction, ItemViewMap& items,
                                              absl::FunctionRef<Timestamp()> generate_version);

}  // namespace gyre::replication
