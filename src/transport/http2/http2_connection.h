#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/transport/event_loop.h"
#include "src/transport/http2/grpc_stream.h"
#include "src/transport/http2/idle_stream_filter.h"
#include "src/transport/socket.h"

namespace gyre::transport {

// Carries gRPC calls over one socket, with nghttp2 for the framing. gRPC's own transport cannot
// bound its memory, prioritize a connection or reject a call cheaply; see docs/overload.md.
// Confined to one loop.
class Http2Connection : public IoHandler {
 public:
  struct ServerCallbacks {
    // Called for each new call, after the input that arrived with its headers has been parsed.
    std::move_only_function<void(std::shared_ptr<GrpcStream>)> on_stream;
    // Called with the memory of the output that the socket has not accepted, whenever the socket
    // blocks, or makes progress after that.
    std::move_only_function<void(size_t bytes)> on_output_blocked;
  };

  // The server's side if there are `callbacks`, and otherwise the client's, whose `socket` may
  // still be connecting.
  Http2Connection(EventLoop& loop, Socket socket, std::optional<ServerCallbacks> callbacks = {});
  // Unlike Close, it resumes no task.
  ~Http2Connection() override;

  // Starts a call on the client's side. Returns null if the connection accepts no more calls.
  std::shared_ptr<GrpcStream> StartCall(std::string_view authority, std::string_view path);

  // Waits for the peer's first frame. Returns the reason if the connection closes first.
  Task<absl::Status> WaitUntilReady(RequestContext context);
  Task<absl::Status> WaitUntilClosed();

  // Tells the client to start no more calls, and closes the connection once the open ones end.
  void SendGoaway();
  void SendPing();
  // Closes the socket and all streams at once. Only the first `reason` is kept.
  void Close(const absl::Status& reason);

  // Requires that the connection is open.
  const Socket& GetSocket() const { return *socket_; }
  uint64_t GetReceivedByteCount() const { return received_byte_count_; }

 private:
  friend class GrpcStream;

  static const nghttp2_session_callbacks* GetSessionCallbacks();
  static GrpcStream* FindStream(nghttp2_session* session, int32_t id) {
    return static_cast<GrpcStream*>(nghttp2_session_get_stream_user_data(session, id));
  }
  bool IsServer() const { return server_callbacks_.has_value(); }
  nghttp2_session* GetSession() const { return session_; }
  bool IsOutputFull() const;

  GrpcStream& AddStream();
  void RemoveStream(GrpcStream& stream);
  void HandleFrameReceived(const nghttp2_frame& frame);
  bool HandleIo() override;
  void FlushOutput() override;
  // Serializes and writes frames. Returns true if the socket may accept more of them.
  absl::StatusOr<bool> WriteFrames();

  std::optional<Socket> socket_;
  std::optional<ServerCallbacks> server_callbacks_;
  nghttp2_session* session_ = nullptr;
  boost::intrusive::list<GrpcStream> streams_;
  std::vector<std::shared_ptr<GrpcStream>> new_streams_;
  std::string output_;  // Empty between flushes, unless the socket has blocked.
  IdleStreamFilter input_filter_;
  std::string partial_frame_header_;
  bool is_input_paused_ = false;
  bool is_ready_ = false;
  uint64_t received_byte_count_ = 0;
  absl::Status close_reason_;
  AsyncConditionVariable state_changed_;
};

}  // namespace gyre::transport
