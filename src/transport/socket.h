#pragma once

#include <sys/socket.h>
#include <chrono>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "src/api/address.h"
#include "src/security/tls/ssl_context.h"

namespace gyre::transport {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  const sockaddr* GetPointer() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

// Returns the distinct IP addresses of `address`, or UNAVAILABLE with the reason. Either wildcard
// address yields both. Blocks if `address` has a DNS name.
absl::StatusOr<std::vector<SocketAddress>> ResolveAddress(const Address& address);

// Returns a non-blocking TCP socket without Nagle's algorithm, or -1 with errno set. Its connection
// fails once sent data stays unacknowledged, or the receive window stays closed, for
// `user_timeout`.
int CreateTcpSocket(const SocketAddress& address, std::chrono::milliseconds user_timeout);

void SetSocketOption(int socket, int level, int option, int value);

// A non-blocking stream socket, with or without TLS. The first reads and writes perform the
// handshake, so retry a blocked call after any readiness event. Not thread-safe.
class Socket {
 public:
  struct IoResult {
    size_t byte_count = 0;
    // An error means that the connection has ended after these bytes. It is UNAUTHENTICATED for a
    // failure of TLS.
    absl::Status status;
  };

  // Takes ownership of `descriptor`. `tls_session` is null for plaintext.
  Socket(int descriptor, security::SslSession tls_session);
  Socket(Socket&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)),
        tls_session_(std::move(other.tls_session_)) {}
  ~Socket();

  int GetDescriptor() const { return descriptor_; }
  // Returns null for plaintext.
  const SSL* GetTlsSession() const { return tls_session_.get(); }

  // These transfer fewer bytes than requested only if the socket would block or has failed. The
  // next write must begin with the unwritten bytes.
  IoResult ReadBytes(std::span<char> buffer);
  IoResult WriteBytes(std::string_view bytes);

 private:
  // Repeats `transfer(offset)`, an SSL_read or SSL_write, until `size` bytes are done.
  IoResult TransferWithTls(size_t size, absl::FunctionRef<int(size_t offset)> transfer);

  int descriptor_;
  security::SslSession tls_session_;
};

}  // namespace gyre::transport
