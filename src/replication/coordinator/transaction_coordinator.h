#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/keyed_queue.h"
#include "runtime/synchronization.h"
#include "src/replication/transaction.h"

namespace gyre::replication {

class Coordinator;

// Runs strictly serializable transactions: it reads the items, writes an intent to each that may
// change, validates all of them, and commits by one write of the transaction record. See
// docs/protocol.md. Confined to one event loop.
class TransactionCoordinator {
 public:
  explicit TransactionCoordinator(Coordinator& coordinator) : coordinator_(coordinator) {}

  // Retries conflicts until `context` expires. `transaction` must outlive the task.
  Task<Result<TransactionResult>> ExecuteTransaction(const Transaction& transaction,
                                                     MemoryReserver& memory_reserver,
                                                     RequestContext context);

 private:
  class TransactionRun;

  // An item key, and the record that was written to it.
  using WrittenRecord = std::pair<std::string, std::string>;
  struct LockRequest : KeyedQueueHook<LockRequest> {
    AsyncConditionVariable* granted = nullptr;
  };

  // Applies or discards `intents`, and then retires `commit` if there is one. Outlives the request.
  Task<> FinishAttempt(std::vector<WrittenRecord> intents, std::optional<WrittenRecord> commit,
                       std::shared_ptr<AsyncEvent> finished);

  Coordinator& coordinator_;
  // By the hash of an item key. The transactions of this loop that write the same item would only
  // abort each other, so they run in arrival order.
  KeyedQueue<LockRequest> lock_queues_;
  TaskScope tasks_;
};

}  // namespace gyre::replication
