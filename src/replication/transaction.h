#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "src/replication/operation.h"

namespace gyre::replication {

struct Condition {
  // The last six compare a counter with `number`.
  enum class Test : uint8_t {
    kVersion,
    kExists,
    kValue,
    kEqualTo,
    kNotEqualTo,
    kLessThan,
    kAtMost,
    kGreaterThan,
    kAtLeast
  };

  std::string key;  // An encoded item key.
  Test test = Test::kExists;
  Timestamp version = {};  // The zero timestamp stands for an absent item.
  std::string value = {};
  int64_t number = 0;  // For kExists: 1 if the item must exist, and 0 if it must not.
};

// The operations have no request id, and their level is kQuorum.
struct Transaction {
  const std::vector<ItemOperation>& GetBranch(bool succeeded) const {
    return succeeded ? operations : else_operations;
  }
  bool IsReadOnly() const {
    const auto is_get = [](const ItemOperation& operation) {
      return operation.kind == ItemOperation::Kind::kGet;
    };
    return std::ranges::all_of(operations, is_get) && std::ranges::all_of(else_operations, is_get);
  }

  std::vector<Condition> conditions = {};
  std::vector<ItemOperation> operations = {};
  std::vector<ItemOperation> else_operations = {};
  RequestIdentity request = {};
};

struct TransactionResult {
  bool succeeded = false;                // All conditions held.
  std::vector<ItemResult> results = {};  // One for each operation that ran.
};

}  // namespace gyre::replication
