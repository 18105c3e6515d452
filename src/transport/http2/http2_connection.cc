#include "src/transport/http2/http2_connection.h"

#include <array>
#include <utility>

#include "runtime/check.h"

namespace gyre::transport {
namespace {

constexpr uint32_t kConcurrentStreamsMax = 4096;
// Memory is bounded for each stream. A connection window would only block one stream behind
// another.
constexpr int32_t kConnectionWindowBytes = 1 << 30;
constexpr size_t kReadBytes = size_t{64} << 10;
// DATA frames are serialized only while the output is smaller than this.
constexpr size_t kWriteBytes = size_t{128} << 10;
constexpr int kWritesPerFlushMax = 8;

std::string_view ToStringView(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

const nghttp2_option* GetSessionOptions() {
  static const nghttp2_option* const kOptions = [] {
    nghttp2_option* options = nullptr;
    GYRE_CHECK(nghttp2_option_new(&options) == 0);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    // GrpcStream checks the few headers that it uses.
    nghttp2_option_set_no_http_messaging(options, 1);
    // Clients may cancel calls at any rate: a call counts against admission control until it ends.
    nghttp2_option_set_stream_reset_rate_limit(options, uint64_t{1} << 40, uint64_t{1} << 20);
    return options;
  }();
  return kOptions;
}

bool IsRequestHeaders(const nghttp2_frame& frame) {
  return frame.hd.type == NGHTTP2_HEADERS && frame.headers.cat == NGHTTP2_HCAT_REQUEST;
}

bool EndsStream(const nghttp2_frame& frame) {
  return (frame.hd.type == NGHTTP2_HEADERS || frame.hd.type == NGHTTP2_DATA) &&
         (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
}

}  // namespace

const nghttp2_session_callbacks* Http2Connection::GetSessionCallbacks() {
  static const nghttp2_session_callbacks* const kCallbacks = [] {
    nghttp2_session_callbacks* callbacks = nullptr;
    GYRE_CHECK(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_on_begin_headers_callback(
        callbacks, [](nghttp2_session* session, const nghttp2_frame* frame, void* self) {
          if (!IsRequestHeaders(*frame)) return 0;
          GrpcStream& stream = static_cast<Http2Connection*>(self)->AddStream();
          stream.id_ = frame->hd.stream_id;
          return nghttp2_session_set_stream_user_data(session, stream.id_, &stream);
        });
    nghttp2_session_callbacks_set_on_header_callback(
        callbacks, [](nghttp2_session* session, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t value_size, uint8_t, void*) {
          GrpcStream* stream = FindStream(session, frame->hd.stream_id);
          if (stream != nullptr && IsRequestHeaders(*frame))
            stream->HandleRequestHeader(ToStringView(name, name_size),
                                        ToStringView(value, value_size));
          return 0;
        });
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
        callbacks, [](nghttp2_session* session, uint8_t, int32_t id, const uint8_t* bytes,
                      size_t size, void*) {
          if (GrpcStream* stream = FindStream(session, id))
            stream->HandleData(ToStringView(bytes, size));
          return nghttp2_session_consume_connection(session, size);
        });
    nghttp2_session_callbacks_set_on_frame_recv_callback(
        callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* self) {
          static_cast<Http2Connection*>(self)->HandleFrameReceived(*frame);
          return 0;
        });
    nghttp2_session_callbacks_set_on_frame_send_callback(
        callbacks, [](nghttp2_session* session, const nghttp2_frame* frame, void* self) {
          if (EndsStream(*frame) && static_cast<Http2Connection*>(self)->IsServer() &&
              nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0) {
            nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id,
                                      NGHTTP2_NO_ERROR);
          }
          return 0;
        });
    nghttp2_session_callbacks_set_on_stream_close_callback(
        callbacks, [](nghttp2_session* session, int32_t id, uint32_t, void* self) {
          if (GrpcStream* stream = FindStream(session, id))
            static_cast<Http2Connection*>(self)->RemoveStream(*stream);
          return 0;
        });
    return callbacks;
  }();
  return kCallbacks;
}

Http2Connection::Http2Connection(EventLoop& loop, Socket socket,
                                 std::optional<ServerCallbacks> callbacks)
    : IoHandler(loop),
      socket_(std::move(socket)),
      server_callbacks_(std::move(callbacks)),
      state_changed_(loop) {
  const auto create_session =
      IsServer() ? nghttp2_session_server_new2 : nghttp2_session_client_new2;
  GYRE_CHECK(create_session(&session_, GetSessionCallbacks(), this, GetSessionOptions()) == 0);
  const nghttp2_settings_entry settings[] = {
      {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kConcurrentStreamsMax},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, GrpcStream::kInitialWindowBytes}};
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings, std::size(settings));
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kConnectionWindowBytes);
  if (!WatchDescriptor(socket_->GetDescriptor()))
    Close(absl::UnavailableError("epoll cannot watch the socket"));
}

Http2Connection::~Http2Connection() {
  streams_.clear_and_dispose([](GrpcStream* stream) {
    stream->connection_ = nullptr;
    stream->self_.reset();
  });
  nghttp2_session_del(session_);
  UnwatchDescriptor();
}

GrpcStream& Http2Connection::AddStream() {
  const auto stream = std::make_shared<GrpcStream>(loop_, *this);
  stream->self_ = stream;
  streams_.push_back(*stream);
  return *stream;
}

void Http2Connection::RemoveStream(GrpcStream& stream) {
  streams_.erase(streams_.iterator_to(stream));
  stream.HandleClose();
  stream.self_.reset();
}

std::shared_ptr<GrpcStream> Http2Connection::StartCall(std::string_view authority,
                                                       std::string_view path) {
  if (session_ == nullptr || nghttp2_session_check_request_allowed(session_) == 0) return nullptr;
  const std::array fields{
      MakeHeaderField(":method", "POST"),
      MakeHeaderField(":scheme", socket_->GetTlsSession() == nullptr ? "http" : "https"),
      MakeHeaderField(":authority", authority),
      MakeHeaderField(":path", path),
      MakeHeaderField("te", "trailers"),
      MakeHeaderField("content-type", "application/grpc")};
  GrpcStream& stream = AddStream();
  const nghttp2_data_provider provider = stream.MakeDataProvider();
  stream.id_ =
      nghttp2_submit_request(session_, nullptr, fields.data(), fields.size(), &provider, &stream);
  GYRE_CHECK(stream.id_ > 0);
  RequestFlush();
  return stream.self_;
}

Task<absl::Status> Http2Connection::WaitUntilReady(RequestContext context) {
  if (!is_ready_ && close_reason_.ok()) co_await state_changed_.Wait(context);
  co_return is_ready_ || !close_reason_.ok() ? close_reason_ : context.MakeExpiryError();
}

Task<absl::Status> Http2Connection::WaitUntilClosed() {
  while (close_reason_.ok()) co_await state_changed_.Wait();
  co_return close_reason_;
}

void Http2Connection::SendGoaway() {
  if (session_ == nullptr) return;
  nghttp2_submit_goaway(session_, NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(session_), NGHTTP2_NO_ERROR,
                        nullptr, 0);
  RequestFlush();
}

void Http2Connection::SendPing() {
  if (session_ == nullptr) return;
  nghttp2_submit_ping(session_, NGHTTP2_FLAG_NONE, nullptr);
  RequestFlush();
}

void Http2Connection::Close(const absl::Status& reason) {
  if (session_ == nullptr) return;
  close_reason_ = reason;
  while (!streams_.empty()) RemoveStream(streams_.front());
  nghttp2_session_del(std::exchange(session_, nullptr));
  UnwatchDescriptor();
  socket_.reset();
  state_changed_.NotifyAll();
}

void Http2Connection::HandleFrameReceived(const nghttp2_frame& frame) {
  if (!std::exchange(is_ready_, true)) state_changed_.NotifyAll();
  GrpcStream* stream = FindStream(session_, frame.hd.stream_id);
  if (stream == nullptr) return;
  if (IsRequestHeaders(frame)) {
    stream->HandleEndOfHeaders();
    new_streams_.push_back(stream->self_);
  }
  if (!EndsStream(frame)) return;
  stream->HandleEndOfInput();
  // A call ends with its response, even if its request has not ended.
  if (!IsServer() && !stream->is_output_finished_) stream->ResetStream();
}

bool Http2Connection::HandleIo() {
  RequestFlush();
  // A client that does not read must not accumulate rejections and acknowledgements.
  is_input_paused_ = IsServer() && output_.size() > 2 * kWriteBytes;
  if (is_input_paused_) return false;

  std::array<char, kReadBytes> buffer;
  const size_t offset = partial_frame_header_.copy(buffer.data(), buffer.size());
  auto [byte_count, status] = socket_->ReadBytes(std::span(buffer).subspan(offset));
  received_byte_count_ += byte_count;
  const std::span input = std::span(buffer).first(offset + byte_count);
  const size_t frame_bytes = IsServer() ? input_filter_.FilterFrames(input) : input.size();
  partial_frame_header_.assign_range(input.subspan(frame_bytes));
  const ssize_t result =
      nghttp2_session_mem_recv(session_, reinterpret_cast<uint8_t*>(input.data()), frame_bytes);
  if (result < 0) status = absl::UnavailableError(nghttp2_strerror(result));
  for (std::shared_ptr<GrpcStream>& stream : std::exchange(new_streams_, {})) {
    if (stream->connection_ != nullptr) server_callbacks_->on_stream(std::move(stream));
  }
  if (!status.ok()) Close(status);
  return session_ != nullptr && (input.size() == buffer.size() || (HasHangup() && byte_count > 0));
}

bool Http2Connection::IsOutputFull() const { return output_.size() >= kWriteBytes; }

void Http2Connection::FlushOutput() {
  // The connections of a thread share one buffer, except while they are blocked.
  thread_local std::string shared_buffer;
  const size_t blocked_bytes = output_.size();
  if (blocked_bytes == 0) output_.swap(shared_buffer);
  absl::StatusOr<bool> has_more = true;
  for (int i = 0; i < kWritesPerFlushMax && has_more.value_or(false); ++i) has_more = WriteFrames();
  if (!has_more.ok()) return Close(has_more.status());
  if (output_.empty()) std::exchange(output_, {}).swap(shared_buffer);
  if (*has_more) RequestFlush();
  if (is_input_paused_ && output_.size() < blocked_bytes) RequestIo();
  if (output_.empty() && nghttp2_session_want_read(session_) == 0 &&
      nghttp2_session_want_write(session_) == 0)
    Close(absl::UnavailableError("the HTTP/2 session has ended"));
}

absl::StatusOr<bool> Http2Connection::WriteFrames() {
  const bool was_blocked = !output_.empty();
  const uint8_t* frame = nullptr;
  for (ssize_t size = 0; (size = nghttp2_session_mem_send(session_, &frame)) != 0;) {
    if (size < 0) return absl::UnavailableError(nghttp2_strerror(size));
    output_.append(ToStringView(frame, size));
  }
  if (output_.empty()) return false;
  const bool is_data_paused = IsOutputFull();
  const auto [byte_count, status] = socket_->WriteBytes(output_);
  if (!status.ok()) return status;
  output_.erase(0, byte_count);
  if (!output_.empty() && !was_blocked) output_ = std::string(output_);
  if (IsServer() && (was_blocked ? byte_count > 0 : !output_.empty()))
    server_callbacks_->on_output_blocked(output_.empty() ? 0 : output_.capacity());
  return output_.empty() && is_data_paused;
}

}  // namespace gyre::transport
