#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/synchronization.h"
#include "src/transport/event_loop.h"
#include "src/transport/socket.h"

namespace gyre::http {

// An accepted socket that serves one request. The request size and the total time are bounded
// regardless of the client's behaviour. Confined to one loop.
class HttpConnection : private transport::IoHandler {
 public:
  HttpConnection(transport::EventLoop& loop, transport::Socket socket);
  ~HttpConnection() override { UnwatchDescriptor(); }

  const transport::Socket& GetSocket() const { return socket_; }
  // Returns the request line and the headers, or nullopt if the connection ends or a size or time
  // limit is exceeded first. Call it once.
  Task<std::optional<std::string>> ReadRequestHead();
  // Gives up if the connection ends or the time limit is exceeded.
  Task<> WriteResponse(std::string_view bytes);

 private:
  bool HandleIo() override {
    socket_ready_.NotifyAll();
    return false;
  }

  transport::Socket socket_;
  const Time accept_time_;
  AsyncConditionVariable socket_ready_;
};

}  // namespace gyre::http
