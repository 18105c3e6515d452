#include "src/frontend/grpc/server_call.h"

#include "src/api/request_id.h"
#include "src/api/validation.h"

namespace gyre::frontend {

ServerCall::ServerCall(service::Session& session, transport::GrpcStream& stream,
                       StallMonitor& stall_monitor)
    : session_(session), stream_(stream), stall_monitor_(stall_monitor) {
  stream.SetInputLimiter([&session](size_t bytes) { return session.SetInputBytes(bytes); });
}

std::optional<StallMonitor::Transfer> ServerCall::TrackInput(bool has_input) {
  if (has_input) return std::nullopt;
  return std::optional<StallMonitor::Transfer>(std::in_place, stall_monitor_, [this] {
    stream_.FailInput(absl::ResourceExhaustedError(
        "the request is incomplete, and this node needs its memory for others"));
  });
}

Task<absl::StatusOr<std::string>> ServerCall::ReadRequest(size_t bytes_max) {
  const auto transfer = TrackInput(stream_.HasCompleteMessage());
  const absl::StatusOr<std::optional<size_t>> size =
      co_await stream_.ReadMessageSize(session_.GetContext());
  if (!size.ok()) co_return size.status();
  if (!size->has_value()) co_return absl::InvalidArgumentError("the call has no request");
  absl::Status status = ValidateRequestSize(**size, bytes_max);
  if (status.ok() && !stream_.HasCompleteMessage()) status = session_.CheckMemory(**size);
  if (!status.ok()) co_return status;
  co_return co_await stream_.ReadMessageBody(session_.GetContext());
}

Task<absl::StatusOr<std::string>> ServerCall::ReadMessageBody() {
  const auto transfer = TrackInput(stream_.HasCompleteMessage());
  co_return co_await stream_.ReadMessageBody(session_.GetContext());
}

Task<bool> ServerCall::WaitUntilSent() {
  const StallMonitor::Transfer transfer(stall_monitor_, [this] { stream_.ResetStream(); });
  co_return co_await stream_.WaitUntilSent();
}

Task<> ServerCall::FinishCall(service::Result<void> result) {
  if (!result && !result.error().may_have_applied) AddTrailer(kOutcomeTrailer, kNotApplied);
  std::string cluster_time;
  if (const std::optional<uint64_t> micros = FindClusterTime(GetStatus(result)))
    AddTrailer(kClusterTimeTrailer, cluster_time = std::to_string(*micros));
  stream_.FinishResponse(GetStatus(result), trailers_);
  if (stream_.CountUnsentBytes() == 0) co_return;
  session_.SetReservedBytes(stream_.CountUnsentBytes());
  co_await WaitUntilSent();
}

}  // namespace gyre::frontend
