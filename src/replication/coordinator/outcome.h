#pragma once

// Converts between the result of a request with an id and its entry in a request log. An entry
// keeps only small values.

#include <string>
#include <string_view>

#include "src/replication/request_log.h"
#include "src/replication/transaction.h"

namespace gyre::replication {

// These append the entry of `operation` or `transaction` to `entries`.
void AppendOutcome(const ItemOperation& operation, const Result<ItemResult>& result,
                   std::string& entries);
void AppendOutcome(const Transaction& transaction, std::string_view request_id,
                   const Result<TransactionResult>& result, std::string& entries);

// These return the first result of a request, or INVALID_ARGUMENT if `entry` is that of another
// one.
Result<ItemResult> ReplayOutcome(const ItemOperation& operation, const LogEntry& entry);
Result<TransactionResult> ReplayOutcome(const Transaction& transaction, const LogEntry& entry);

}  // namespace gyre::replication
