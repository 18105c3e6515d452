#pragma once

#include <optional>
#include <string>

#include "src/api/limits.h"
#include "src/frontend/grpc/requests.h"
#include "src/frontend/grpc/stall_monitor.h"
#include "src/service/session.h"
#include "src/transport/http2/grpc_stream.h"

namespace gyre::frontend {

// One client call: a stream whose buffers count against the memory of its session. Confined to one
// loop.
class ServerCall {
 public:
  ServerCall(service::Session& session, transport::GrpcStream& stream, StallMonitor& stall_monitor);
  ServerCall(const ServerCall&) = delete;
  ~ServerCall() { stream_.SetInputLimiter(nullptr); }

  service::Session& GetSession() const { return session_; }
  transport::GrpcStream& GetStream() const { return stream_; }

  // Returns the request of a unary call. Rejects it from its size alone, before it has arrived, if
  // it exceeds `bytes_max` or the client's memory.
  Task<absl::StatusOr<std::string>> ReadRequest(size_t bytes_max = kMessageBytesMax);
  template <typename Message>
  Task<absl::Status> ParseRequest(Message& request, size_t bytes_max = kMessageBytesMax) {
    const absl::StatusOr<std::string> bytes = co_await ReadRequest(bytes_max);
    co_return bytes.ok() ? ParseMessage(*bytes, request) : bytes.status();
  }
  // For streaming calls; see GrpcStream. The caller must have checked the size.
  Task<absl::StatusOr<std::string>> ReadMessageBody();

  // Waits until the messages queued on the stream have been sent. Returns false if they cannot be.
  Task<bool> WaitUntilSent();
  // Ends the call, and counts its queued messages against the session until they have been sent.
  // For an error, adds the not-applied trailer unless it may have applied.
  Task<> FinishCall(service::Result<void> result);
  // Adds a trailer to a failed call. The strings must outlive the call.
  void AddTrailer(std::string_view name, std::string_view value) {
    trailers_.emplace_back(name, value);
  }

 private:
  // Tracks the current wait for input, unless `has_input`.
  std::optional<StallMonitor::Transfer> TrackInput(bool has_input);

  service::Session& session_;
  transport::GrpcStream& stream_;
  StallMonitor& stall_monitor_;
  absl::InlinedVector<transport::GrpcStream::Header, 2> trailers_;
};

// Handlers that fail a call as not applied.
inline Task<service::Result<void>> RejectCall(absl::Status status) {
  co_return service::MakeError(std::move(status));
}
inline Task<service::Result<void>> RejectUnknownMethod() {
  return RejectCall(absl::UnimplementedError("this node has no such method"));
}

}  // namespace gyre::frontend
