#include "src/frontend/grpc/pipeline_stream_handler.h"

#include <functional>
#include <ranges>
#include <utility>
#include <vector>

#include "runtime/backoff.h"
#include "src/api/validation.h"
#include "src/frontend/grpc/responses.h"

namespace gyre::frontend {
namespace {

// A response of this size plus one maximum-size value is still within a default gRPC client's
// message size limit.
constexpr size_t kResponseSplitBytes = size_t{1} << 20;
// How far a client may send ahead while memory is not scarce.
constexpr size_t kLookaheadBytes = size_t{1} << 20;
constexpr size_t kOperationsPerParseMax = 4096;
constexpr size_t kRetainedBytesMax = size_t{64} << 10;
// How long an idle stream waits for the memory of its next message.
constexpr Duration kMemoryTimeout = 2s;

absl::Status ParseOperations(std::string_view bytes, v1::PipelineRequest& request) {
  const absl::Status status = ParseMessage(bytes, request);
  return status.ok() ? RejectUnknownFields(request) : status;
}

std::vector<std::string_view> SplitMessage(std::string_view bytes) {
  // A field has at least 2 bytes.
  if (bytes.size() <= 2 * kOperationsPerParseMax) return {bytes};
  std::vector<std::string_view> parts;
  for (; !bytes.empty(); bytes.remove_prefix(parts.back().size()))
    parts.push_back(TakeLeadingFields(bytes, kOperationsPerParseMax).bytes);
  return parts;
}

}  // namespace

PipelineStreamHandler::PipelineStreamHandler(ServerCall& call)
    : call_(call),
      operations_(call.GetSession(), service::OperationStream::OverloadPolicy::kPauseOrReject,
                  std::bind_front(&PipelineStreamHandler::EnqueueResult, this)) {}

Task<service::Result<void>> PipelineStreamHandler::ServeStream() {
  operations_.AdmitStream();
  std::vector<Task<bool>> io_tasks;
  io_tasks.push_back(ReadRequests());
  io_tasks.push_back(WriteResponses());
  const std::vector<bool> are_results_sent = co_await WhenAll(io_tasks);
  const absl::Status& status = *operations_.GetCloseStatus();
  if (status.ok()) co_return service::Result<void>();
  co_return service::MakeError(status, /*may_have_applied=*/!are_results_sent.back());
}

Task<bool> PipelineStreamHandler::ReadRequests() {
  while (!operations_.GetCloseStatus()) {
    absl::StatusOr<std::optional<std::string>> message = co_await ReadMessage();
    if (!message.ok() || !message->has_value()) {
      operations_.Close(message.status());
      break;
    }
    operations_.Reauthorize();
    const absl::Status status = co_await StartOperations(**std::move(message));
    if (!status.ok()) operations_.Close(status);
  }
  co_return true;
}

Task<absl::StatusOr<std::optional<std::string>>> PipelineStreamHandler::ReadMessage() {
  transport::GrpcStream& stream = call_.GetStream();
  const service::Session& session = call_.GetSession();
  const bool can_read_ahead =
      !session.IsMemoryScarce() && session.HasMemoryForRequest(kLookaheadBytes);
  stream.SetLookahead(can_read_ahead ? kLookaheadBytes
                                     : transport::GrpcStream::kInitialWindowBytes);
  const absl::StatusOr<std::optional<size_t>> size = co_await stream.ReadMessageSize({});
  if (!size.ok()) co_return size.status();
  if (!size->has_value()) co_return std::nullopt;
  absl::Status status = ValidateRequestSize(**size);
  if (status.ok() && !stream.HasCompleteMessage()) status = co_await WaitForMemory(**size);
  if (!status.ok()) co_return status;
  absl::StatusOr<std::string> message = co_await call_.ReadMessageBody();
  if (!message.ok()) co_return message.status();
  co_return *std::move(message);
}

Task<absl::Status> PipelineStreamHandler::WaitForMemory(size_t bytes) {
  service::Session& session = call_.GetSession();
  Loop& loop = session.GetLoop();
  ExponentialBackoff backoff(2ms, 100ms);
  for (Time deadline = loop.GetTime() + kMemoryTimeout; !session.HasMemoryForRequest(bytes);) {
    if (operations_.GetCloseStatus() || session.GetContext().IsCancelled())
      co_return absl::CancelledError("the stream is closed");
    if (operations_.CanProgress()) {
      co_await operations_.WaitForProgress();
      deadline = loop.GetTime() + kMemoryTimeout;
    } else if (loop.GetTime() < deadline) {
      session.RecordMemoryShortage();
      co_await Sleep(loop, backoff.TakeDelay());
    } else {
      co_return session.RejectAsOverloaded();
    }
  }
  co_return absl::OkStatus();
}

Task<absl::Status> PipelineStreamHandler::StartOperations(std::string message) {
  const size_t message_bytes = message.size();
  const std::vector<std::string_view> parts = SplitMessage(message);
  // No operation of a malformed message starts.
  for (const std::string_view part : parts | std::views::drop(1)) {
    if (absl::Status status = ParseOperations(part, request_); !status.ok()) co_return status;
  }
  for (const std::string_view part : parts) {
    if (operations_.GetCloseStatus()) break;
    if (absl::Status status = ParseOperations(part, request_); !status.ok()) co_return status;
    if (parts.size() == 1) std::string().swap(message);
    const size_t held_bytes =
        message.size() + EstimateParsedBytes(part.size(), request_.operations_size());
    for (v1::Operation& encoded : *request_.mutable_operations()) {
      if (operations_.GetCloseStatus()) break;
      service::OperationRequest operation = DecodeRequest(encoded);
      if (operations_.TryStartOperation(encoded.id(), operation)) continue;
      co_await operations_.WaitAndStartOperation(encoded.id(), operation, held_bytes);
    }
  }
  // Protobuf would retain the parsed operations for reuse, however long the stream is idle.
  if (EstimateParsedBytes(message_bytes, request_.operations_size()) > kRetainedBytesMax)
    request_ = {};
  co_return absl::OkStatus();
}

Task<bool> PipelineStreamHandler::WriteResponses() {
  bool is_connected = true;
  while (!operations_.GetCloseStatus() || !operations_.IsIdle() || !response_queue_.empty()) {
    if (response_queue_.empty()) {
      co_await operations_.WaitForProgress();
      continue;
    }
    const size_t bytes = response_queue_.front().bytes;
    response_queue_.front().response.set_protocol(call_.GetSession().GetProtocol());
    call_.GetStream().SendMessage(response_queue_.front().response);
    response_queue_.pop_front();
    is_connected = co_await call_.WaitUntilSent();
    if (!is_connected) operations_.Close(absl::CancelledError("the client has disconnected"));
    operations_.RemoveUnsentBytes(bytes);
  }
  call_.GetStream().FailInput(absl::CancelledError("the stream is closed"));
  co_return is_connected;
}

void PipelineStreamHandler::EnqueueResult(uint64_t id,
                                          std::optional<service::ItemOperation::Kind> kind,
                                          service::Result<service::ItemResult>& result) {
  if (response_queue_.empty() || response_queue_.back().bytes >= kResponseSplitBytes)
    response_queue_.emplace_back();
  v1::Result& message = *response_queue_.back().response.add_results();
  message.set_id(id);
  BuildResponse(kind, result, message);
  const size_t bytes = kResultOverheadBytes + GetPayloadBytes(message);
  response_queue_.back().bytes += bytes;
  operations_.AddUnsentBytes(bytes);
}

}  // namespace gyre::frontend
