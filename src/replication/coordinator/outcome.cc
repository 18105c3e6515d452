#include "src/replication/coordinator/outcome.h"

#include <ranges>

#include "gyre/internal/stored.pb.h"
#include "runtime/format.h"

namespace gyre::replication {
namespace {

using Kind = ItemOperation::Kind;

// The total size of the values in the outcome of an operation, and of a transaction.
constexpr size_t kOperationValueBytesMax = size_t{4} << 10;
constexpr size_t kTransactionValueBytesMax = size_t{64} << 10;

void EncodeItemResult(const ItemOperation& operation, const ItemResult& result,
                      size_t& remaining_bytes, pb::Outcome& outcome) {
  const auto encode_record = [&](std::string_view bytes, bool is_value_returned) {
    if (bytes.empty()) return std::string();
    storage::Record record = storage::DecodeTrustedRecord(bytes);
    const bool is_kept = is_value_returned && record.value.size() <= remaining_bytes;
    if (is_kept) {
      remaining_bytes -= record.value.size();
    } else {
      record.value = {};
    }
    if (is_value_returned && !is_kept) outcome.set_is_value_omitted(true);
    return storage::EncodeRecord(record);
  };
  outcome.set_condition_failed(result.condition_failed);
  outcome.set_record(
      operation.kind == Kind::kIncrement
          ? result.record
          : encode_record(result.record, operation.kind != Kind::kPut || result.condition_failed));
  if (result.previous)
    outcome.set_previous(encode_record(*result.previous, /*is_value_returned=*/true));
}

ItemResult DecodeItemResult(const pb::Outcome& outcome) {
  return {outcome.record(), outcome.condition_failed(), outcome.is_value_omitted(),
          outcome.has_previous() ? std::optional(outcome.previous()) : std::nullopt};
}

pb::Outcome EncodeStatus(const absl::Status& status) {
  pb::Outcome outcome;
  outcome.set_code(status.raw_code());
  if (!status.ok()) outcome.set_error(GetStatusMessage(status));
  return outcome;
}

// Returns the error of the first call, if it had one.
absl::StatusOr<pb::Outcome> DecodeOutcome(const RequestIdentity& request, const LogEntry& entry) {
  if (entry.request_hash != request.hash)
    return absl::InvalidArgumentError("request_id has already been used for a different request");
  pb::Outcome outcome;
  if (!outcome.ParseFromArray(entry.outcome.data(), entry.outcome.size()))
    return absl::DataLossError("the stored outcome of request_id is malformed");
  if (outcome.code() != 0)
    return absl::Status(static_cast<absl::StatusCode>(outcome.code()), outcome.error());
  return outcome;
}

}  // namespace

void AppendOutcome(const ItemOperation& operation, const Result<ItemResult>& result,
                   std::string& entries) {
  pb::Outcome outcome = EncodeStatus(GetStatus(result));
  size_t remaining_bytes = kOperationValueBytesMax;
  if (result) EncodeItemResult(operation, *result, remaining_bytes, outcome);
  AppendLogEntry({operation.request.id, operation.request.hash, outcome.SerializeAsString()},
                 entries);
}

void AppendOutcome(const Transaction& transaction, std::string_view request_id,
                   const Result<TransactionResult>& result, std::string& entries) {
  pb::Outcome outcome = EncodeStatus(GetStatus(result));
  if (result) {
    outcome.set_condition_failed(!result->succeeded);
    size_t remaining_bytes = kTransactionValueBytesMax;
    for (const auto& [operation, item_result] :
         std::views::zip(transaction.GetBranch(result->succeeded), result->results))
      EncodeItemResult(operation, item_result, remaining_bytes, *outcome.add_results());
  }
  AppendLogEntry({request_id, transaction.request.hash, outcome.SerializeAsString()}, entries);
}

Result<ItemResult> ReplayOutcome(const ItemOperation& operation, const LogEntry& entry) {
  const absl::StatusOr<pb::Outcome> outcome = DecodeOutcome(operation.request, entry);
  if (!outcome.ok()) return MakeError(outcome.status());
  return DecodeItemResult(*outcome);
}

Result<TransactionResult> ReplayOutcome(const Transaction& transaction, const LogEntry& entry) {
  const absl::StatusOr<pb::Outcome> outcome = DecodeOutcome(transaction.request, entry);
  if (!outcome.ok()) return MakeError(outcome.status());
  return TransactionResult{
      !outcome->condition_failed(),
      std::ranges::to<std::vector>(std::views::transform(outcome->results(), DecodeItemResult))};
}

}  // namespace gyre::replication
