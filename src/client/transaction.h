#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "batch.h"
#include "types.h"

namespace gyre::client {

enum class Comparison { kEqualTo, kNotEqualTo, kLessThan, kAtMost, kGreaterThan, kAtLeast };

// Conditions and two lists of operations for Client::Transact, with copies of their arguments. The
// operations must have no request id, and no consistency but kQuorum.
class Transaction {
 public:
  // An empty `version` means that the item must be absent.
  Transaction& IfVersion(const Key& key, std::string_view version) {
    return AddCondition(key, Test::kVersion, version);
  }
  Transaction& IfExists(const Key& key) { return AddCondition(key, Test::kExists); }
  Transaction& IfAbsent(const Key& key) { return IfVersion(key, ""); }
  Transaction& IfValue(const Key& key, std::string_view value) {
    return AddCondition(key, Test::kValue, value);
  }
  // An absent counter counts as 0. Any other value that is not an integer fails the transaction.
  Transaction& IfCounter(const Key& key, Comparison comparison, int64_t number) {
    return AddCondition(key, Test::kCounter, "", comparison, number);
  }

  // Sets the operations that run if all conditions hold.
  Transaction& Then(Batch operations) {
    operations_ = std::move(operations);
    return *this;
  }
  // Sets those that run otherwise.
  Transaction& Else(Batch operations) {
    else_operations_ = std::move(operations);
    return *this;
  }

 private:
  friend struct Operation;

  enum class Test { kVersion, kExists, kValue, kCounter };
  struct Condition {
    std::string key;
    std::string sort_key;
    std::string keyspace;
    Test test;
    std::string bytes;
    Comparison comparison;
    int64_t number;
  };

  Transaction& AddCondition(const Key& key, Test test, std::string_view bytes = {},
                            Comparison comparison = {}, int64_t number = 0) {
    conditions_.push_back({std::string(key.key), std::string(key.sort_key),
                           std::string(key.keyspace), test, std::string(bytes), comparison,
                           number});
    return *this;
  }

  std::vector<Condition> conditions_;
  Batch operations_;
  Batch else_operations_;
};

struct TransactResult {
  bool succeeded = false;                // All conditions held.
  std::vector<OperationResult> results;  // One for each operation that ran, in order.
};

}  // namespace gyre::client
