#include "src/frontend/grpc/transact_handler.h"

#include <ranges>
#include <utility>

#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/frontend/grpc/requests.h"
#include "src/frontend/grpc/responses.h"

namespace gyre::frontend {
namespace {

// Above the limits of the three lists, so that those are reported by name. It bounds the parse.
constexpr size_t kFieldsMax = 4096;

}  // namespace

Task<service::Result<v1::TransactResponse>> ExecuteTransact(service::Session& session,
                                                            std::string bytes) {
  if (const size_t count = TakeLeadingFields(bytes, SIZE_MAX).field_count; count > kFieldsMax) {
    co_return service::MakeError(absl::InvalidArgumentError(FormatText(
        "the transaction has {} conditions and operations, and the limit is {} in each list", count,
        kTransactionItemsMax)));
  }
  v1::TransactRequest request;
  if (absl::Status status = ParseMessage(std::exchange(bytes, {}), request); !status.ok())
    co_return service::MakeError(status);
  service::Result<service::TransactionResult> result =
      co_await session.ExecuteTransaction(DecodeRequest(request));
  if (!result) co_return std::unexpected(result.error());

  v1::TransactResponse response;
  response.set_succeeded(result->succeeded);
  size_t remaining_bytes = kMessageBytesMax - (result->results.size() + 1) * kResultOverheadBytes;
  auto& operations =
      result->succeeded ? *request.mutable_operations() : *request.mutable_else_operations();
  for (auto [operation, item_result] : std::views::zip(operations, result->results)) {
    v1::Result& message = *response.add_results();
    message.set_id(operation.id());
    service::Result<service::ItemResult> success = std::move(item_result);
    BuildResponse(DecodeRequest(operation).kind, success, message);
    TruncateResultToLimit(remaining_bytes, session, message);
  }
  co_return response;
}

}  // namespace gyre::frontend
