#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "types.h"

namespace gyre::client {

// The type that the equivalent single call returns.
using OperationResult = std::variant<GetResult, PutResult, DeleteResult, IncrementResult>;
// One result per operation, in batch order.
using BatchResults = std::vector<absl::StatusOr<OperationResult>>;

// Operations for Client::Run, with copies of their arguments. A batch is not atomic: each operation
// has its own outcome. Its size is unlimited, and no value is omitted for lack of space.
class Batch {
 public:
  Batch& Get(const Key& key, const CallOptions& options = {}) { return AddEntry(key, options); }
  Batch& Put(const Key& key, std::string_view value, const PutOptions& options = {}) {
    return AddEntry(key, std::pair(std::string(value), options));
  }
  Batch& Delete(const Key& key, const DeleteOptions& options = {}) {
    return AddEntry(key, options);
  }
  Batch& Increment(const Key& key, int64_t delta = 1, const IncrementOptions& options = {}) {
    return AddEntry(key, std::pair(delta, options));
  }
  Batch& Touch(const Key& key, const TouchOptions& options) { return AddEntry(key, options); }

 private:
  friend class Client;
  friend struct Operation;

  using PutArguments = std::pair<std::string, PutOptions>;
  using IncrementArguments = std::pair<int64_t, IncrementOptions>;
  using Arguments =
      std::variant<CallOptions, PutArguments, DeleteOptions, IncrementArguments, TouchOptions>;
  struct BatchEntry {
    std::string key;
    std::string sort_key;
    std::string keyspace;
    Arguments arguments;
  };

  Batch& AddEntry(const Key& key, Arguments arguments) {
    entries_.push_back({std::string(key.key), std::string(key.sort_key), std::string(key.keyspace),
                        std::move(arguments)});
    return *this;
  }

  std::vector<BatchEntry> entries_;
};

}  // namespace gyre::client
