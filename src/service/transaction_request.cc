#include "src/service/transaction_request.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "membership/ring/keyspaces.h"
#include "runtime/format.h"
#include "src/api/request_id.h"
#include "src/api/validation.h"

namespace gyre::service {
namespace {

using replication::Condition;

absl::StatusOr<Condition> ResolveEntry(const ConditionRequest& request,
                                       const membership::Ring& ring, uint64_t& hash) {
  const bool has_value = request.test == Condition::Test::kValue;
  absl::Status status = request.decode_status;
  status.Update(ValidateItem(request.key, request.sort_key, has_value ? request.bytes : ""));
  if (!status.ok()) return status;
  const pb::Keyspace* keyspace = membership::FindKeyspace(ring.GetState(), request.keyspace);
  if (keyspace == nullptr) return membership::MakeKeyspaceNotFoundError(request.keyspace);
  Condition condition{.key = storage::MakeItemKey(keyspace->id(), request.key, request.sort_key),
                      .test = request.test,
                      .value = std::string(has_value ? request.bytes : ""),
                      .number = request.number};
  if (request.test == Condition::Test::kVersion)
    status = ParseVersion("version", request.bytes, condition.version);
  if (!status.ok()) return status;
  hash = storage::ComputeHash(condition.key, hash + std::to_underlying(request.test));
  hash = storage::ComputeHash(request.bytes, hash + request.number);
  return condition;
}

absl::StatusOr<ItemOperation> ResolveEntry(OperationRequest& request, const membership::Ring& ring,
                                           uint64_t& hash) {
  if (!request.decode_status.ok()) return request.decode_status;
  if (!request.kind) return absl::InvalidArgumentError("a probe cannot be part of a transaction");
  if (!request.request_id.empty())
    return absl::InvalidArgumentError("only the transaction as a whole has a request_id");
  if (request.level != ConsistencyLevel::kQuorum)
    return absl::InvalidArgumentError("the consistency in a transaction must be QUORUM");
  absl::StatusOr<ItemOperation> operation = ResolveOperation(request, ring);
  if (operation.ok()) hash = HashOperation(request, *operation, hash);
  return operation;
}

template <typename Request, typename Entry>
absl::Status ResolveList(std::string_view field, std::vector<Request>& requests,
                         const membership::Ring& ring, uint64_t& hash,
                         std::vector<Entry>& entries) {
  if (requests.size() > kTransactionItemsMax) {
    return absl::InvalidArgumentError(FormatText("the transaction has {} {}, and the limit is {}",
                                                 requests.size(), field, kTransactionItemsMax));
  }
  hash = storage::ComputeHash(field, hash);
  for (Request& request : requests) {
    absl::StatusOr<Entry> entry = ResolveEntry(request, ring, hash);
    if (!entry.ok())
      return {entry.status().code(),
              FormatText("{}[{}]: {}", field, entries.size(), entry.status())};
    entries.push_back(*std::move(entry));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<replication::Transaction> ResolveTransaction(TransactionRequest& request,
                                                            const membership::Ring& ring) {
  replication::Transaction transaction{.request = {std::string(request.request_id)}};
  uint64_t& hash = transaction.request.hash;
  absl::Status status = request.decode_status;
  status.Update(CheckProtocol(ring, "Transact"));
  if (!request.request_id.empty()) status.Update(ValidateRequestId(request.request_id));
  status.Update(ResolveList("conditions", request.conditions, ring, hash, transaction.conditions));
  status.Update(ResolveList("operations", request.operations, ring, hash, transaction.operations));
  status.Update(ResolveList("else_operations", request.else_operations, ring, hash,
                            transaction.else_operations));
  if (!status.ok()) return status;

  absl::flat_hash_set<std::string_view> keys;
  for (const Condition& condition : transaction.conditions) keys.insert(condition.key);
  for (const bool succeeded : {true, false}) {
    for (const ItemOperation& operation : transaction.GetBranch(succeeded))
      keys.insert(operation.key);
  }
  if (keys.size() <= kTransactionItemsMax) return transaction;
  return absl::InvalidArgumentError(
      FormatText("the transaction has {} distinct items, and the limit is {}", keys.size(),
                 kTransactionItemsMax));
}

}  // namespace gyre::service
