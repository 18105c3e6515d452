#pragma once

#include <string>
#include <string_view>

#include "runtime/task.h"
#include "src/messaging/hybrid_logical_clock.h"
#include "src/replication/coordinator/expiry.h"
#include "src/replication/coordinator/proposer.h"
#include "src/replication/coordinator/read_coalescer.h"
#include "src/replication/coordinator/read_modify_write_executor.h"
#include "src/replication/coordinator/transaction_coordinator.h"
#include "src/replication/operation.h"
#include "src/replication/options.h"
#include "src/replication/quorum/quorum_client.h"

namespace gyre::replication {

// Executes item operations against their replicas. Each item is a multi-writer ABD register for
// gets, puts and deletes, and a CASPaxos register for read-modify-write operations. Operations at
// kQuorum and kAll are linearizable. Operations and keys must outlive the task. Confined to one
// event loop.
class Coordinator {
 public:
  Coordinator(Loop& loop, messaging::HybridLogicalClock& clock, QuorumClient& quorum_client,
              ExpiryClock expiry_clock, RequestIdClock id_clock, const ReplicationOptions& options);

  Task<Result<ItemResult>> ExecuteOperation(const ItemOperation& operation, RequestContext context);
  // Whether the two operations take effect in the order in which their tasks start, so that `later`
  // need not wait for `earlier`. If started together, they share round trips to the replicas.
  bool IsOrderPreserved(const ItemOperation& earlier, const ItemOperation& later) const;
  // An ABD read with read repair. An expired item is deleted before the read returns, so that no
  // later read can find it. A transaction's pending write is resolved, except at kOne. If
  // `low_watermark` is given, it receives the lowest durable one of the replicas that were read.
  Task<Result<ItemResult>> ReadItem(std::string_view key, ConsistencyLevel level,
                                    RequestContext context, uint64_t* low_watermark = nullptr);
  Task<Result<TransactionResult>> ExecuteTransaction(const Transaction& transaction,
                                                     MemoryReserver& memory_reserver,
                                                     RequestContext context) {
    return transaction_coordinator_.ExecuteTransaction(transaction, memory_reserver, context);
  }

  QuorumClient& GetQuorumClient() { return quorum_client_; }
  Proposer& GetProposer() { return proposer_; }
  IntentResolver& GetIntentResolver() { return intent_resolver_; }
  ExpiryClock& GetExpiryClock() { return expiry_clock_; }
  const RequestIdClock& GetRequestIdClock() const { return id_clock_; }
  ReadModifyWriteExecutor& GetRmwExecutor(ConsistencyLevel level) {
    return level == ConsistencyLevel::kAll ? all_rmw_executor_ : quorum_rmw_executor_;
  }

 private:
  // An ABD write, for a put or a delete.
  Task<Result<ItemResult>> WriteItem(const ItemOperation& operation, RequestContext context);
  Task<Result<ItemResult>> CompleteRejectedWrite(const ItemOperation& operation, std::string record,
                                                 RequestContext context);

  Loop& loop_;
  messaging::HybridLogicalClock& clock_;
  QuorumClient& quorum_client_;
  ExpiryClock expiry_clock_;
  const RequestIdClock id_clock_;
  Proposer proposer_;
  IntentResolver intent_resolver_{*this};
  // Separate, so that an operation at kAll that waits for a dead replica blocks none at kQuorum.
  ReadModifyWriteExecutor quorum_rmw_executor_;
  ReadModifyWriteExecutor all_rmw_executor_;
  const bool read_coalescing_enabled_;
  ReadCoalescer read_coalescer_;
  TransactionCoordinator transaction_coordinator_{*this};
};

}  // namespace gyre::replication
