#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/keyed_queue.h"
#include "runtime/synchronization.h"
#include "runtime/task.h"
#include "src/replication/coordinator/expiry.h"
#include "src/replication/coordinator/intent_resolver.h"
#include "src/replication/coordinator/item_update.h"
#include "src/replication/coordinator/proposer.h"
#include "src/replication/coordinator/request_id_clock.h"
#include "src/replication/operation.h"

namespace gyre::replication {

// Executes atomic read-modify-write operations of one consistency level: conditional writes,
// increments, writes with a request id, and reads that find the item expired. Operations queued for
// one item share a CASPaxos round, and take effect in arrival order. Confined to one event loop.
class ReadModifyWriteExecutor {
 public:
  // `proposer` must not run other updates: an item's update history has one entry for each proposer
  // id, so a proposer may have only one update of the item in progress.
  ReadModifyWriteExecutor(Loop& loop, Proposer proposer, ExpiryClock& expiry_clock,
                          const RequestIdClock& id_clock, IntentResolver& intent_resolver)
      : loop_(loop),
        proposer_(proposer),
        expiry_clock_(expiry_clock),
        id_clock_(id_clock),
        intent_resolver_(intent_resolver) {}

  // `operation` must outlive the task. Returns as soon as `context` expires, even during a round.
  Task<Result<ItemResult>> ExecuteOperation(const ItemOperation& operation, RequestContext context);

 private:
  class UpdateBatch;

  struct QueuedOperation : KeyedQueueHook<QueuedOperation> {
    const ItemOperation* operation;
    RequestContext context;
    AsyncConditionVariable completed;
    UpdateBatch* batch = nullptr;  // Set when the operation leaves the queue for a round.
    size_t batch_index = 0;
    bool may_have_applied = false;
    std::optional<Result<ItemResult>> result = {};
  };

  // Runs rounds until the queue of `key_hash` is empty.
  Task<> ProcessQueue(uint64_t key_hash);
  // Dequeues the operations behind `head` that can share a round.
  std::vector<QueuedOperation*> DequeueBatch(const QueuedOperation& head);

  Loop& loop_;
  Proposer proposer_;
  ExpiryClock& expiry_clock_;
  const RequestIdClock& id_clock_;
  IntentResolver& intent_resolver_;
  // Keyed by the hash of the item key. The front of each queue is a sentinel of ProcessQueue.
  KeyedQueue<QueuedOperation> queues_;
  TaskScope tasks_;
};

}  // namespace gyre::replication
