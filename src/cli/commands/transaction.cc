// `gyre txn`.

#include <algorithm>
#include <iostream>
#include <ranges>

#include "runtime/files.h"
#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/cli/commands/commands.h"
#include "src/cli/commands/connect.h"
#include "src/cli/formats/transaction_json.h"
#include "src/cli/output/applied.h"
#include "src/cli/output/hex.h"
#include "src/cli/output/item_json.h"
#include "src/cli/output/output.h"

namespace gyre::cli {
namespace {

// Escapes can make the text several times as large as the request.
constexpr size_t kFileBytesMax = 4 * kMessageBytesMax;

// Returns the item that a put or a delete has replaced.
const client::GetResult& GetPreviousItem(const client::OperationResult& result) {
  const auto* put = std::get_if<client::PutResult>(&result);
  return put != nullptr ? put->previous : std::get<client::DeleteResult>(result).previous;
}

std::vector<JsonField> DescribeResult(const client::OperationResult& result, bool has_previous) {
  std::vector<JsonField> fields;
  if (const auto* item = std::get_if<client::GetResult>(&result)) {
    AppendItemFields(*item, fields);
  } else if (const auto* put = std::get_if<client::PutResult>(&result)) {
    fields = {{"applied", true}, {"version", FormatHex(put->version)}};
  } else if (const auto* counter = std::get_if<client::IncrementResult>(&result)) {
    fields.push_back({"value", counter->value});
  } else {
    fields.push_back({"applied", true});
  }
  if (has_previous) AppendItemFields(GetPreviousItem(result), fields, "previous_");
  return fields;
}

std::string FormatResult(const client::OperationResult& result, bool has_previous) {
  if (const auto* counter = std::get_if<client::IncrementResult>(&result))
    return std::to_string(counter->value);
  const auto* item =
      has_previous ? &GetPreviousItem(result) : std::get_if<client::GetResult>(&result);
  if (item == nullptr) return "OK";
  return item->omitted ? "(omitted)" : item->found ? item->value : "(absent)";
}

}  // namespace

absl::Status RunTransactionCommand(const ConnectionOptions& connection_options,
                                   const TransactionOptions& options) {
  const absl::StatusOr<std::string> text =
      options.file == "-" ? ReadStream(std::cin, "standard input", kFileBytesMax)
                          : ReadSmallFile(options.file, kFileBytesMax);
  if (!text.ok()) return text.status();
  const absl::StatusOr<ParsedTransaction> parsed = ParseTransactionJson(*text);
  if (!parsed.ok()) return parsed.status();
  const auto client = client::Client::Create(MakeSingleRequestClientOptions(connection_options));
  if (!client.ok()) return client.status();
  const auto result = (*client)->Transact(parsed->transaction, {.request_id = options.request_id});
  if (!result.ok()) return MapToInputError(result.status());

  const auto& operations = result->succeeded ? parsed->operations : parsed->else_operations;
  const bool has_written =
      std::ranges::any_of(operations, &ParsedTransaction::OperationTraits::is_write);
  if (has_written && result->succeeded) RecordAppliedChange();
  std::vector<std::string> objects;
  for (const auto& [traits, operation_result] : std::views::zip(operations, result->results)) {
    if (connection_options.json) {
      objects.push_back(FormatJsonLine(DescribeResult(operation_result, traits.returns_previous)));
      std::erase(objects.back(), '\n');
    } else {
      PrintLine(FormatResult(operation_result, traits.returns_previous));
    }
  }
  if (connection_options.json)
    PrintBytes(FormatText("{{\"succeeded\":{},\"results\":[{}]}}\n", result->succeeded,
                          JoinText(objects, ",")));
  // A failed condition is a negative result even if the else_operations write.
  if (absl::Status status = FlushOutput(); !status.ok()) {
    if (has_written) RecordAppliedChange();
    return status;
  }
  return result->succeeded
             ? absl::OkStatus()
             : absl::NotFoundError("a condition was not met, so only the else_operations ran");
}

}  // namespace gyre::cli
