#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "src/api/address.h"

namespace gyre::transport {

// Accepts a server's TCP connections on a dedicated thread, and limits their number to
// `connections_max` and to half of the process's file descriptor limit. At the limit it evicts the
// most idle connections.
class TcpListener {
 public:
  // Takes ownership of the non-blocking `socket`.
  using ConnectionHandler = std::function<void(int socket)>;

  // Listens on every IP address that `address` resolves to. Returns UNAVAILABLE with the reason on
  // failure.
  static absl::StatusOr<std::unique_ptr<TcpListener>> Open(const Address& address,
                                                           size_t connections_max);
  ~TcpListener();

  // Starts accepting. Until then, connections wait in the listen backlog.
  void Start(ConnectionHandler handler);
  // Stops accepting. The handler is not called after this returns.
  void Stop();

 private:
  // The handler may have closed `socket`, and its number may have been reused. `cookie` detects
  // both.
  struct AcceptedSocket {
    int socket;
    uint64_t cookie;

    // Does nothing if the socket has been closed.
    void Shutdown() const;
  };

  explicit TcpListener(size_t connections_max) : connections_max_(connections_max) {}

  void RunAcceptLoop(const ConnectionHandler& handler);
  void AcceptConnection(int listener, const ConnectionHandler& handler);
  // Removes the entries of closed connections. If `limit` or more remain, shuts down the most idle.
  void EvictIdleConnections(size_t limit);

  const size_t connections_max_;
  std::vector<int> sockets_;

  std::vector<AcceptedSocket> connections_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace gyre::transport
