#pragma once

#include <string>
#include <string_view>

#include "src/replication/coordinator/proposer.h"
#include "src/replication/intent.h"

namespace gyre::replication {

class Coordinator;

// Replaces intents by the states that their transactions decided on, and retires transaction
// records. Any node may do either at any time, so a transaction's coordinator that dies blocks
// nobody. Keys must outlive the task. Confined to one event loop.
class IntentResolver {
 public:
  explicit IntentResolver(Coordinator& coordinator) : coordinator_(coordinator) {}

  // Waits briefly for the transaction of the intent in `record`, aborts it if it is still
  // undecided, and removes the intent. Returns the item's new state if the transaction committed a
  // change to it. Otherwise the returned record is empty, and the item must be read again.
  Task<Result<ItemResult>> ResolveIntent(std::string_view key, std::string record,
                                         RequestContext context);
  // Applies or discards the intent in `record`. On success, no quorum read returns it any more.
  Task<absl::Status> ApplyDecision(std::string_view key, std::string record, bool is_committed,
                                   RequestContext context);
  // Replaces the committed transaction `record` by a tombstone and a result row. All of its intents
  // must have been applied.
  Task<absl::Status> RetireTransaction(std::string_view key, std::string record,
                                       RequestContext context);
  // Does whichever of these a `record` needs for which IsTransactionUnfinished is true.
  Task<absl::Status> FinishAbandoned(std::string_view key, std::string record,
                                     RequestContext context);

 private:
  enum class Decision { kCommitted, kNotCommitted, kIntentGone };

  Task<absl::StatusOr<Decision>> WaitForDecision(std::string_view key, const storage::Record& item,
                                                 RequestContext context);
  // Writes `record`, and runs a round with `change_function` instead if a replica rejects it.
  Task<absl::Status> WriteSuccessor(std::string_view key, std::string record,
                                    Proposer::ChangeFunction change_function,
                                    RequestContext context);

  Coordinator& coordinator_;
};

}  // namespace gyre::replication
