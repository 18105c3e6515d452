#include "src/replication/coordinator/transaction_evaluation.h"

#include <functional>
#include <utility>

#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/replication/coordinator/expiry.h"
#include "src/replication/coordinator/item_update.h"

namespace gyre::replication {
namespace {

using Test = Condition::Test;

// Returns nullopt if a comparison finds a value that is not an integer.
std::optional<bool> EvaluateCondition(const Condition& condition, const storage::Record& item) {
  const std::optional<int64_t> counter = item.has_value ? ParseCounter(item.value) : 0;
  const auto compare = [&](auto predicate) {
    return counter.transform([&](int64_t value) { return predicate(value, condition.number); });
  };
  switch (condition.test) {
    case Test::kVersion:
      return condition.version == (item.has_value ? item.version : Timestamp());
    case Test::kExists:
      return item.has_value == (condition.number != 0);
    case Test::kValue:
      return item.has_value && item.value == condition.value;
    case Test::kEqualTo:
      return compare(std::equal_to());
    case Test::kNotEqualTo:
      return compare(std::not_equal_to());
    case Test::kLessThan:
      return compare(std::less());
    case Test::kAtMost:
      return compare(std::less_equal());
    case Test::kGreaterThan:
      return compare(std::greater());
    case Test::kAtLeast:
      return compare(std::greater_equal());
  }
  std::unreachable();
}

}  // namespace

Result<TransactionResult> EvaluateTransaction(const Transaction& transaction, ItemViewMap& items,
                                              absl::FunctionRef<Timestamp()> generate_version) {
  TransactionResult result{.succeeded = true};
  // The conditions after the first false one are not evaluated, so it can guard a comparison.
  for (size_t i = 0; i < transaction.conditions.size() && result.succeeded; ++i) {
    const Condition& condition = transaction.conditions[i];
    const std::optional<bool> is_met = EvaluateCondition(condition, items.at(condition.key).record);
    if (!is_met) {
      return MakeError(absl::FailedPreconditionError(FormatText(
          "conditions[{}]: the value is not a 64-bit integer in decimal, so it cannot be compared",
          i)));
    }
    result.succeeded = *is_met;
  }

  // Every result may copy a value, even that of the same item.
  size_t result_bytes = 0;
  for (const ItemOperation& operation : transaction.GetBranch(result.succeeded)) {
    ItemView& item = items.at(operation.key);
    // An earlier operation may have given it an expiry time in the past.
    if (item.has_changed && IsExpiredAt(item.record, item.now_micros))
      item.record = {item.record.version, item.record.version, item.record.version};
    Result<ItemResult> item_result;
    item.has_changed |=
        ApplyOperation(operation, item.now_micros, generate_version(), item.record, item_result);
    absl::Status status = GetStatus(item_result);
    if (item_result) {
      if (item_result->condition_failed)
        status = absl::FailedPreconditionError("its if_version or if_absent is not met");
      result_bytes += item_result->CountBytes();
    }
    if (result_bytes > 2 * kTransactionReadBytesMax) {
      status = absl::InvalidArgumentError(
          FormatText("the results exceed the limit of {} bytes", 2 * kTransactionReadBytesMax));
    }
    if (!status.ok()) {
      for (auto& [key, view] : items) view.has_changed = false;
      return MakeError(
          {status.code(), FormatText("{}operations[{}]: {}", result.succeeded ? "" : "else_",
                                     result.results.size(), status)});
    }
    // A record exceeds the small string buffer, so moving it keeps `item.record` valid.
    result.results.push_back(*std::move(item_result));
  }
  return result;
}

}  // namespace gyre::replication
