#pragma once

#include <nghttp2/nghttp2.h>
#include <boost/intrusive/list.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "runtime/synchronization.h"
#include "src/transport/http2/grpc_framing.h"

namespace gyre::transport {

class Http2Connection;

// One gRPC call on an Http2Connection, on either side. It may outlive the connection. One task at a
// time may read, and one may write. Confined to one loop.
//
// Input is flow-controlled: the peer may send only the lookahead beyond the message that is being
// read. So a reader learns the size of a message before memory is committed to it.
class GrpcStream : public boost::intrusive::list_base_hook<> {
 public:
  using Header = std::pair<std::string_view, std::string_view>;
  // Receives the memory of the buffered input whenever that changes. Returning false fails the
  // input with RESOURCE_EXHAUSTED.
  using InputLimiter = std::move_only_function<bool(size_t bytes)>;

  struct RequestHeaders {
    std::string path;
    std::string authorization;
    std::optional<Duration> timeout;
    absl::Status status;  // An error if a header is invalid or not supported.
  };

  // The lookahead of a new stream.
  static constexpr size_t kInitialWindowBytes = size_t{128} << 10;

  GrpcStream(Loop& loop, Http2Connection& connection)
      : connection_(&connection), input_changed_(loop), output_changed_(loop) {}

  // Only on the server's side.
  const RequestHeaders& GetRequestHeaders() const { return request_headers_; }
  // Returns null once the stream is closed.
  Http2Connection* GetConnection() const { return connection_; }
  // Is stopped once the stream is closed: completed, reset or disconnected.
  const std::stop_source& GetCancellation() const { return cancellation_; }

  void SetInputLimiter(InputLimiter limiter);
  void SetLookahead(size_t bytes) { lookahead_bytes_ = bytes; }
  // Returns the size of the next message, or nullopt after the last one.
  Task<absl::StatusOr<std::optional<size_t>>> ReadMessageSize(RequestContext context);
  // Returns the message whose size ReadMessageSize has returned.
  Task<absl::StatusOr<std::string>> ReadMessageBody(RequestContext context);
  bool HasCompleteMessage() const { return decoder_.CountMissingBytes() == 0; }
  // Discards all unread and future input. Reads return the first such `status`.
  void FailInput(const absl::Status& status);

  // These queue their output, and do nothing once the stream is closed or finished.
  void SendMessage(const google::protobuf::MessageLite& message);
  // Ends the call on the server's side, after the queued messages.
  void FinishResponse(const absl::Status& status, std::span<const Header> trailers = {});
  // Ends the output on the client's side.
  void FinishRequest();
  // Closes the stream, and drops its queued output.
  void ResetStream();

  size_t CountUnsentBytes() const { return output_.size() - output_offset_; }
  // Waits until at most `unsent_bytes_max` are queued. Returns false if the stream closes first.
  Task<bool> WaitUntilSent(size_t unsent_bytes_max = 0);

 private:
  friend class Http2Connection;

  // These are called by the connection.
  void HandleRequestHeader(std::string_view name, std::string_view value);
  void HandleEndOfHeaders();
  void HandleData(std::string_view bytes);
  void HandleEndOfInput();
  void HandleClose();
  nghttp2_data_provider MakeDataProvider();
  ssize_t ProduceData(std::span<uint8_t> buffer, uint32_t& flags);

  Task<absl::Status> WaitForInput(RequestContext context);
  void ReportInputMemory();
  void GrantWindow();
  void ResumeOutput();
  void SubmitTrailers();

  Http2Connection* connection_;
  std::shared_ptr<GrpcStream> self_;  // Keeps the stream alive while it is open.
  int32_t id_ = 0;
  RequestHeaders request_headers_;
  size_t header_bytes_ = 0;
  bool has_grpc_content_type_ = false;
  std::stop_source cancellation_;

  MessageDecoder decoder_;
  InputLimiter input_limiter_;
  size_t lookahead_bytes_ = kInitialWindowBytes;
  bool is_input_ended_ = false;
  absl::Status input_status_;
  AsyncConditionVariable input_changed_;

  std::string output_;
  size_t output_offset_ = 0;
  bool are_headers_submitted_ = false;
  bool is_output_finished_ = false;
  bool has_dropped_output_ = false;
  // Empty for a client, and once they have been submitted.
  absl::InlinedVector<std::pair<std::string, std::string>, 1> trailers_;
  AsyncConditionVariable output_changed_;
};

// The result refers to `name` and `value`.
nghttp2_nv MakeHeaderField(std::string_view name, std::string_view value);

}  // namespace gyre::transport
