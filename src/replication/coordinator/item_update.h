#pragma once

// The effect of one operation on the state of an item, for CASPaxos rounds and transactions alike.

#include <optional>
#include <string>
#include <string_view>

#include "src/replication/operation.h"

namespace gyre::replication {

// Returns nullopt unless all of `value` is a decimal 64-bit integer.
std::optional<int64_t> ParseCounter(std::string_view value);

// Encodes what a client may see of `item`. Returns an empty string if it is absent.
std::string EncodeVisibleState(const storage::Record& item);

// Whether ApplyOperation would use its `now_micros`.
bool ShouldApplyTtl(const ItemOperation& operation, const storage::Record& item);

// Sets `result`, and returns whether `operation` changed `item`, which then has `version` and
// points into `result`.
bool ApplyOperation(const ItemOperation& operation, uint64_t now_micros, Timestamp version,
                    storage::Record& item, Result<ItemResult>& result);

}  // namespace gyre::replication
