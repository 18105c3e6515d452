#include "src/transport/http2/grpc_stream.h"

#include <tuple>

#include "runtime/format.h"
#include "runtime/text.h"
#include "src/transport/http2/http2_connection.h"

namespace gyre::transport {
namespace {

constexpr size_t kHeaderBytesMax = size_t{16} << 10;
// HPACK's charge for each field, in addition to its name and value.
constexpr size_t kHeaderFieldOverheadBytes = 32;
// A character takes up to 12 encoded bytes, and above 8 KiB of trailers a default gRPC client would
// lose the status.
constexpr size_t kStatusMessageLengthMax = 600;

using HeaderFields = absl::InlinedVector<nghttp2_nv, 6>;

HeaderFields MakeResponseHeaders() {
  return {MakeHeaderField(":status", "200"), MakeHeaderField("content-type", "application/grpc")};
}

}  // namespace

nghttp2_nv MakeHeaderField(std::string_view name, std::string_view value) {
  const auto get_bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {get_bytes(name), get_bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

void GrpcStream::HandleRequestHeader(std::string_view name, std::string_view value) {
  absl::Status& status = request_headers_.status;
  if (!status.ok()) return;
  header_bytes_ += name.size() + value.size() + kHeaderFieldOverheadBytes;
  if (header_bytes_ > kHeaderBytesMax) {
    status = absl::InvalidArgumentError(
        FormatText("the call's metadata exceeds the limit of {} bytes", kHeaderBytesMax));
  } else if (name == ":path") {
    request_headers_.path = value;
  } else if (name == "authorization") {
    request_headers_.authorization = value;
  } else if (name == "content-type") {
    has_grpc_content_type_ = value.starts_with("application/grpc");
  } else if (name == "grpc-timeout") {
    request_headers_.timeout = ParseTimeout(value);
    if (!request_headers_.timeout)
      status = absl::InvalidArgumentError("the grpc-timeout header is malformed");
  } else if (name == "grpc-encoding" && value != "identity") {
    // The size limits could not be applied before decompression.
    status = absl::UnimplementedError("compression is disabled; send requests uncompressed");
  } else if (name == ":method" && value != "POST") {
    status = absl::InvalidArgumentError("the HTTP method of a gRPC call must be POST");
  }
}

// A web page cannot make a browser send this content type, with its client certificate, to another
// site.
void GrpcStream::HandleEndOfHeaders() {
  if (!has_grpc_content_type_)
    request_headers_.status.Update(
        absl::InvalidArgumentError("the content-type is not application/grpc"));
}

void GrpcStream::HandleData(std::string_view bytes) {
  if (!input_status_.ok()) return;
  const bool had_size = decoder_.GetMessageSize().has_value();
  const size_t allocated_bytes = decoder_.CountAllocatedBytes();
  decoder_.AppendBytes(bytes);
  if (!had_size || HasCompleteMessage()) input_changed_.NotifyAll();
  if (decoder_.CountAllocatedBytes() != allocated_bytes) ReportInputMemory();
}

void GrpcStream::HandleEndOfInput() {
  is_input_ended_ = true;
  input_changed_.NotifyAll();
}

void GrpcStream::HandleClose() {
  // A client may still read a complete response.
  if (connection_->IsServer() || !is_input_ended_) {
    static const absl::Status kClosedStatus = absl::CancelledError("the stream is closed");
    FailInput(kClosedStatus);
  }
  connection_ = nullptr;
  has_dropped_output_ = CountUnsentBytes() > 0;
  std::string().swap(output_);
  output_offset_ = 0;
  output_changed_.NotifyAll();
  cancellation_.request_stop();
}

void GrpcStream::SetInputLimiter(InputLimiter limiter) {
  input_limiter_ = std::move(limiter);
  ReportInputMemory();
}

void GrpcStream::ReportInputMemory() {
  if (input_limiter_ && !input_limiter_(decoder_.CountAllocatedBytes()) && input_status_.ok())
    FailInput(absl::ResourceExhaustedError(
        "this node has no memory for the request; slow down and try again"));
}

void GrpcStream::FailInput(const absl::Status& status) {
  if (!input_status_.ok()) return;
  input_status_ = status;
  // An assignment alone would keep the capacity of the strings.
  std::ignore = std::exchange(decoder_, {});
  ReportInputMemory();
  input_changed_.NotifyAll();
}

void GrpcStream::GrantWindow() {
  if (connection_ == nullptr || is_input_ended_) return;
  nghttp2_session* session = connection_->GetSession();
  const int64_t window_bytes = nghttp2_session_get_stream_local_window_size(session, id_);
  const int64_t missing_bytes = decoder_.CountMissingBytes();
  const int64_t lookahead_bytes = lookahead_bytes_;
  const int64_t deficit_bytes =
      missing_bytes + lookahead_bytes - decoder_.CountBacklogBytes() - window_bytes;
  // A smaller deficit cannot block the current message.
  if (window_bytes < 0 || deficit_bytes < lookahead_bytes / 2) return;
  nghttp2_submit_window_update(session, NGHTTP2_FLAG_NONE, id_, deficit_bytes);
  connection_->RequestFlush();
}

Task<absl::Status> GrpcStream::WaitForInput(RequestContext context) {
  if (is_input_ended_) co_return absl::InvalidArgumentError("the stream ends within a message");
  GrantWindow();
  const bool has_changed = co_await input_changed_.Wait(context);
  co_return has_changed ? input_status_ : context.MakeExpiryError();
}

Task<absl::StatusOr<std::optional<size_t>>> GrpcStream::ReadMessageSize(RequestContext context) {
  absl::Status status = input_status_;
  while (status.ok() && !decoder_.GetMessageSize()) {
    if (is_input_ended_ && decoder_.IsEmpty()) co_return std::nullopt;
    status = co_await WaitForInput(context);
  }
  if (!status.ok()) co_return status;
  if (decoder_.IsCompressed())
    co_return absl::InvalidArgumentError("the message is compressed, but compression is disabled");
  co_return decoder_.GetMessageSize();
}

Task<absl::StatusOr<std::string>> GrpcStream::ReadMessageBody(RequestContext context) {
  if (input_status_.ok() && !HasCompleteMessage()) {
    decoder_.ReserveMessage();
    ReportInputMemory();
  }
  absl::Status status = input_status_;
  while (status.ok() && !HasCompleteMessage()) status = co_await WaitForInput(context);
  if (!status.ok()) co_return status;
  std::string message = decoder_.TakeMessage();
  ReportInputMemory();
  co_return message;
}

nghttp2_data_provider GrpcStream::MakeDataProvider() {
  are_headers_submitted_ = true;
  return {.source = {.ptr = this},
          .read_callback = [](nghttp2_session*, int32_t, uint8_t* buffer, size_t size,
                              uint32_t* flags, nghttp2_data_source* source, void*) {
            return static_cast<GrpcStream*>(source->ptr)->ProduceData({buffer, size}, *flags);
          }};
}

void GrpcStream::SendMessage(const google::protobuf::MessageLite& message) {
  if (connection_ == nullptr || is_output_finished_) return;
  output_.erase(0, std::exchange(output_offset_, 0));
  AppendMessage(message, output_);
  if (!are_headers_submitted_) {
    const HeaderFields fields = MakeResponseHeaders();
    const nghttp2_data_provider provider = MakeDataProvider();
    nghttp2_submit_response(connection_->GetSession(), id_, fields.data(), fields.size(),
                            &provider);
  }
  ResumeOutput();
}

void GrpcStream::FinishResponse(const absl::Status& status, std::span<const Header> trailers) {
  if (connection_ == nullptr || std::exchange(is_output_finished_, true)) return;
  static const absl::Status kFinishedStatus = absl::CancelledError("the call has finished");
  FailInput(kFinishedStatus);
  trailers_.reserve(1 + (status.ok() ? 0 : 1) + trailers.size());
  trailers_.emplace_back("grpc-status", std::to_string(status.raw_code()));
  if (!status.ok()) {
    std::string message = GetStatusMessage(status);
    if (message.size() > kStatusMessageLengthMax)
      message = TruncateText(message, kStatusMessageLengthMax);
    trailers_.emplace_back("grpc-message", EncodeStatusMessage(std::move(message)));
  }
  for (const auto& [name, value] : trailers) trailers_.emplace_back(name, value);
  if (CountUnsentBytes() == 0) SubmitTrailers();
  connection_->RequestFlush();
}

void GrpcStream::SubmitTrailers() {
  // Without a message, the headers and the trailers are one frame.
  HeaderFields fields = are_headers_submitted_ ? HeaderFields() : MakeResponseHeaders();
  for (const auto& [name, value] : trailers_) fields.push_back(MakeHeaderField(name, value));
  nghttp2_submit_headers(connection_->GetSession(), NGHTTP2_FLAG_END_STREAM, id_, nullptr,
                         fields.data(), fields.size(), nullptr);
  trailers_.clear();
}

void GrpcStream::FinishRequest() {
  is_output_finished_ = true;
  if (connection_ != nullptr) ResumeOutput();
}

void GrpcStream::ResetStream() {
  if (connection_ == nullptr) return;
  nghttp2_submit_rst_stream(connection_->GetSession(), NGHTTP2_FLAG_NONE, id_, NGHTTP2_CANCEL);
  connection_->RequestFlush();
}

void GrpcStream::ResumeOutput() {
  nghttp2_session_resume_data(connection_->GetSession(), id_);
  connection_->RequestFlush();
}

ssize_t GrpcStream::ProduceData(std::span<uint8_t> buffer, uint32_t& flags) {
  const bool is_request_finished = is_output_finished_ && !connection_->IsServer();
  if (CountUnsentBytes() == 0 && !is_request_finished) return NGHTTP2_ERR_DEFERRED;
  if (connection_->IsOutputFull()) return NGHTTP2_ERR_PAUSE;
  const size_t size =
      output_.copy(reinterpret_cast<char*>(buffer.data()), buffer.size(), output_offset_);
  output_offset_ += size;
  output_changed_.NotifyAll();
  if (CountUnsentBytes() > 0) return size;
  std::string().swap(output_);
  output_offset_ = 0;
  if (is_output_finished_) flags |= NGHTTP2_DATA_FLAG_EOF;
  if (!trailers_.empty()) {
    flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    SubmitTrailers();
  }
  return size;
}

Task<bool> GrpcStream::WaitUntilSent(size_t unsent_bytes_max) {
  if (connection_ == nullptr) co_return false;
  while (CountUnsentBytes() > unsent_bytes_max) co_await output_changed_.Wait();
  co_return !has_dropped_output_;
}

}  // namespace gyre::transport
