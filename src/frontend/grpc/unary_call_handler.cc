#include "src/frontend/grpc/unary_call_handler.h"

#include <utility>

#include "src/frontend/grpc/batch_handler.h"
#include "src/frontend/grpc/responses.h"
#include "src/frontend/grpc/transact_handler.h"

namespace gyre::frontend {
namespace {

using service::MakeError;
using service::Result;

auto ExecuteRequest(service::Session& session, service::OperationRequest request) {
  return session.ExecuteOperation(std::move(request));
}
auto ExecuteRequest(service::Session& session, service::PageRequest request) {
  return session.ReadPage(std::move(request));
}

template <typename Request, typename Response>
Task<Result<void>> ExecuteCall(ServerCall& call) {
  Request request;
  const absl::Status status = co_await call.ParseRequest(request);
  if (!status.ok()) co_return MakeError(status);
  auto result = co_await ExecuteRequest(call.GetSession(), DecodeRequest(request));
  if (!result) co_return std::unexpected(result.error());
  Response response;
  BuildResponse(*result, response);
  call.GetStream().SendMessage(response);
  co_return Result<void>();
}

// Goodput under overload depends on the cost of a rejection.
template <typename Request, typename Response>
Task<Result<void>> HandleCall(ServerCall& call) {
  constexpr bool kIsRead =
      std::is_same_v<Request, v1::GetRequest> || requires(Request request) { request.cursor(); };
  absl::Status status = call.GetSession().CheckCapacity(/*is_write=*/!kIsRead);
  return status.ok() ? ExecuteCall<Request, Response>(call) : RejectCall(std::move(status));
}

// For a request that `Execute` checks before it parses it.
template <auto Execute>
Task<Result<void>> HandleListCall(ServerCall& call) {
  absl::StatusOr<std::string> bytes = co_await call.ReadRequest();
  if (!bytes.ok()) co_return MakeError(bytes.status());
  const auto response = co_await Execute(call.GetSession(), *std::move(bytes));
  if (!response) co_return std::unexpected(response.error());
  call.GetStream().SendMessage(*response);
  co_return Result<void>();
}

}  // namespace

CallHandler FindUnaryCallHandler(std::string_view path) {
  static constexpr std::pair<std::string_view, CallHandler> kHandlers[] = {
      {"/gyre.v1.KeyValue/Get", HandleCall<v1::GetRequest, v1::GetResponse>},
      {"/gyre.v1.KeyValue/Put", HandleCall<v1::PutRequest, v1::PutResponse>},
      {"/gyre.v1.KeyValue/Delete", HandleCall<v1::DeleteRequest, v1::DeleteResponse>},
      {"/gyre.v1.KeyValue/Increment", HandleCall<v1::IncrementRequest, v1::IncrementResponse>},
      {"/gyre.v1.KeyValue/Touch", HandleCall<v1::TouchRequest, v1::TouchResponse>},
      {"/gyre.v1.KeyValue/Transact", HandleListCall<ExecuteTransact>},
      {"/gyre.v1.KeyValue/Batch", HandleListCall<ExecuteBatch>},
      {"/gyre.v1.KeyValue/Query", HandleCall<v1::QueryRequest, v1::QueryResponse>},
      {"/gyre.v1.KeyValue/Scan", HandleCall<v1::ScanRequest, v1::ScanResponse>}};
  for (const auto& [handler_path, handler] : kHandlers) {
    if (handler_path == path) return handler;
  }
  return nullptr;
}

}  // namespace gyre::frontend
