#pragma once

// The JSON form of a transaction, which docs/cli.md describes.

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "src/client/transaction.h"

namespace gyre::cli {

struct ParsedTransaction {
  // What an operation's result does not show.
  struct OperationTraits {
    bool is_write = false;
    bool returns_previous = false;
  };

  client::Transaction transaction;
  std::vector<OperationTraits> operations;
  std::vector<OperationTraits> else_operations;
};

// Returns INVALID_ARGUMENT, with the path of the field, unless `text` is a transaction.
absl::StatusOr<ParsedTransaction> ParseTransactionJson(std::string_view text);

}  // namespace gyre::cli
