#pragma once

#include <string_view>
#include <vector>

#include "src/replication/transaction.h"
#include "src/service/requests.h"

namespace gyre::service {

using replication::TransactionResult;

struct ConditionRequest {
  std::string_view keyspace = {};
  std::string_view key = {};
  std::string_view sort_key = {};
  replication::Condition::Test test = replication::Condition::Test::kExists;
  std::string_view bytes = {};  // The version or the value.
  int64_t number = 0;
  absl::Status decode_status = {};  // As in OperationRequest.
};

// The views must stay valid until the transaction has finished.
struct TransactionRequest {
  std::vector<ConditionRequest> conditions = {};
  std::vector<OperationRequest> operations = {};
  std::vector<OperationRequest> else_operations = {};
  std::string_view request_id = {};
  absl::Status decode_status = {};
};

// Validates `request`, and moves its values. An error names the condition or the operation.
absl::StatusOr<replication::Transaction> ResolveTransaction(TransactionRequest& request,
                                                            const membership::Ring& ring);

}  // namespace gyre::service
