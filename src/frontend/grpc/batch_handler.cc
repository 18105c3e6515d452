#include "src/frontend/grpc/batch_handler.h"

#include <algorithm>
#include <utility>

#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/frontend/grpc/requests.h"
#include "src/frontend/grpc/responses.h"
#include "src/service/operation_stream.h"

namespace gyre::frontend {
namespace {

using service::OperationStream;

constexpr size_t kOperationsMax = 10'000;

absl::Status ParseBatch(std::string_view bytes, v1::BatchRequest& request) {
  if (const size_t count = TakeLeadingFields(bytes, SIZE_MAX).field_count; count > kOperationsMax) {
    return absl::InvalidArgumentError(
        FormatText("the batch has {} operations, and the limit is {}", count, kOperationsMax));
  }
  const absl::Status status = ParseMessage(bytes, request);
  return status.ok() ? RejectUnknownFields(request) : status;
}

}  // namespace

Task<service::Result<v1::BatchResponse>> ExecuteBatch(service::Session& session,
                                                      std::string bytes) {
  v1::BatchRequest request;
  const size_t request_bytes = bytes.size();
  if (absl::Status status = ParseBatch(std::exchange(bytes, {}), request); !status.ok())
    co_return service::MakeError(status);
  const size_t parsed_bytes = EstimateParsedBytes(request_bytes, request.operations_size());
  size_t remaining_bytes = kMessageBytesMax - request.operations_size() * kResultOverheadBytes;
  const auto update_reservation = [&] {
    session.SetReservedBytes(parsed_bytes + kMessageBytesMax - remaining_bytes);
  };

  v1::BatchResponse response;
  OperationStream stream(session, OperationStream::OverloadPolicy::kWait,
                         [&](uint64_t index, auto kind, auto& result) {
                           BuildResponse(kind, result, *response.mutable_results(index));
                           TruncateResultToLimit(remaining_bytes, session,
                                                 *response.mutable_results(index));
                           update_reservation();
                         });
  const bool is_read_only = std::ranges::all_of(request.operations(), &v1::Operation::has_get);
  if (absl::Status status = stream.AdmitBatch(is_read_only, parsed_bytes); !status.ok())
    co_return service::MakeError(status);
  update_reservation();

  for (v1::Operation& message : *request.mutable_operations()) {
    const uint64_t index = response.results_size();

    response.add_results()->set_id(message.id());
    service::OperationRequest operation = DecodeRequest(message);
    if (!stream.TryStartOperation(index, operation))
      co_await stream.WaitAndStartOperation(index, operation, /*unread_bytes=*/0);
  }
  while (!stream.IsIdle()) co_await stream.WaitForProgress();
  co_return response;
}

}  // namespace gyre::frontend
