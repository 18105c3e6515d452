#include "src/replication/coordinator/item_update.h"

#include <charconv>

#include "runtime/format.h"

namespace gyre::replication {
namespace {

using Kind = ItemOperation::Kind;
using storage::Record;

absl::StatusOr<std::string> ComputeIncrementedValue(const Record& item,
                                                    const ItemOperation& increment) {
  const std::optional<int64_t> old_value = item.has_value ? ParseCounter(item.value) : 0;
  if (!old_value) {
    return absl::FailedPreconditionError(
        "the value is not a 64-bit integer in decimal, so it cannot be incremented");
  }
  int64_t new_value = 0;
  if (__builtin_add_overflow(*old_value, increment.delta, &new_value)) {
    return absl::OutOfRangeError(
        FormatText("adding {} to {} would overflow a 64-bit integer", increment.delta, *old_value));
  }
  if (new_value >= increment.min_value && new_value <= increment.max_value)
    return std::to_string(new_value);
  const bool is_below = new_value < increment.min_value;
  return absl::OutOfRangeError(FormatText("adding {} to {} would give {}, which is {} {}",
                                          increment.delta, *old_value, new_value,
                                          is_below ? "below min_value" : "above max_value",
                                          is_below ? increment.min_value : increment.max_value));
}

bool IsConditionMet(const ItemOperation& operation, const Record& item) {
  return !operation.if_version ||
         operation.if_version == (item.has_value ? item.version : Timestamp());
}

}  // namespace

std::optional<int64_t> ParseCounter(std::string_view value) {
  int64_t counter_value = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), counter_value);
  return error == std::errc() && end == value.end() ? std::optional(counter_value) : std::nullopt;
}

std::string EncodeVisibleState(const Record& item) {
  if (!item.has_value) return "";
  return storage::EncodeRecord(
      {item.version, item.version, item.version, true, item.expiry_micros, item.value});
}

// An increment keeps the expiry of an existing counter.
bool ShouldApplyTtl(const ItemOperation& operation, const Record& item) {
  return operation.expiry.ttl != 0s && IsConditionMet(operation, item) &&
         (operation.kind == Kind::kPut ||
          operation.kind == (item.has_value ? Kind::kTouch : Kind::kIncrement));
}

bool ApplyOperation(const ItemOperation& operation, uint64_t now_micros, Timestamp version,
                    Record& item, Result<ItemResult>& result) {
  result = ItemResult{.condition_failed = !IsConditionMet(operation, item)};
  if (operation.kind == Kind::kGet || result->condition_failed ||
      (operation.kind == Kind::kTouch && !item.has_value)) {
    result->record = EncodeVisibleState(item);
    return false;
  }
  Record next{version, version, version, /*has_value=*/operation.kind != Kind::kDelete};
  next.expiry_micros = ShouldApplyTtl(operation, item) ? now_micros + operation.expiry.ttl.count()
                                                       : operation.expiry.expiry_micros;
  next.value = operation.kind == Kind::kTouch ? item.value : std::string_view(operation.value);
  absl::StatusOr<std::string> counter_value;
  if (operation.kind == Kind::kIncrement) {
    counter_value = ComputeIncrementedValue(item, operation);
    if (!counter_value.ok()) {
      result = MakeError(counter_value.status());
      return false;
    }
    next.value = *counter_value;
    if (item.has_value) next.expiry_micros = item.expiry_micros;
  }
  if (operation.should_return_previous) result->previous = EncodeVisibleState(item);
  result->record = storage::EncodeRecord(next);
  item = storage::DecodeTrustedRecord(result->record);
  return true;
}

}  // namespace gyre::replication
