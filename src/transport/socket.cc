#include "src/transport/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <unistd.h>
#include <algorithm>
#include <cstring>
#include <system_error>

#include "runtime/format.h"

namespace gyre::transport {
namespace {

absl::Status MakeErrnoError() {
  return absl::UnavailableError(errno == 0 ? "the connection was closed"
                                           : std::generic_category().message(errno));
}

// `result` is that of send or recv.
Socket::IoResult ConvertSyscallResult(ssize_t result) {
  if (result > 0) return {static_cast<size_t>(result)};
  if (result == 0) errno = 0;
  return {0, errno == EAGAIN ? absl::OkStatus() : MakeErrnoError()};
}

}  // namespace

absl::StatusOr<std::vector<SocketAddress>> ResolveAddress(const Address& address) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(address.IsWildcard() ? nullptr : address.host.c_str(),
                                    std::to_string(address.port).c_str(), &hints, &first)) {
    return absl::UnavailableError(
        FormatText("its name cannot be resolved: {}", gai_strerror(error)));
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* next = first; next != nullptr; next = next->ai_next) {
    SocketAddress resolved{.size = next->ai_addrlen};
    std::memcpy(&resolved.storage, next->ai_addr, resolved.size);
    // A hosts file may list an address twice.
    const auto is_duplicate = [&](const SocketAddress& other) {
      return std::memcmp(other.GetPointer(), resolved.GetPointer(), resolved.size) == 0;
    };
    if (std::ranges::none_of(addresses, is_duplicate)) addresses.push_back(resolved);
  }
  freeaddrinfo(first);
  return addresses;
}

int CreateTcpSocket(const SocketAddress& address, std::chrono::milliseconds user_timeout) {
  const int descriptor =
      socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (descriptor < 0) return -1;
  SetSocketOption(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  SetSocketOption(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, user_timeout.count());
  return descriptor;
}

void SetSocketOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

Socket::Socket(int descriptor, security::SslSession tls_session)
    : descriptor_(descriptor), tls_session_(std::move(tls_session)) {
  if (tls_session_ == nullptr) return;
  SSL_set_fd(tls_session_.get(), descriptor);
  SSL_set_mode(tls_session_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE |
                                       SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                       SSL_MODE_RELEASE_BUFFERS);
  // HTTP detects truncation itself.
  SSL_set_options(tls_session_.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_set_read_ahead(tls_session_.get(), 1);
}

Socket::~Socket() {
  if (tls_session_ != nullptr && SSL_is_init_finished(tls_session_.get()))
    SSL_shutdown(tls_session_.get());
  if (descriptor_ >= 0) close(descriptor_);
}

Socket::IoResult Socket::ReadBytes(std::span<char> buffer) {
  if (tls_session_ == nullptr)
    return ConvertSyscallResult(recv(descriptor_, buffer.data(), buffer.size(), 0));
  return TransferWithTls(buffer.size(), [&](size_t offset) {
    return SSL_read(tls_session_.get(), &buffer[offset], buffer.size() - offset);
  });
}

Socket::IoResult Socket::WriteBytes(std::string_view bytes) {
  if (tls_session_ == nullptr)
    return ConvertSyscallResult(send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
  return TransferWithTls(bytes.size(), [&](size_t offset) {
    return SSL_write(tls_session_.get(), &bytes[offset], bytes.size() - offset);
  });
}

Socket::IoResult Socket::TransferWithTls(size_t size,
                                         absl::FunctionRef<int(size_t offset)> transfer) {
  ERR_clear_error();
  size_t offset = 0;
  for (errno = 0; offset < size;) {
    const int result = transfer(offset);
    if (result > 0) {
      offset += result;
      continue;
    }
    switch (SSL_get_error(tls_session_.get(), result)) {
      case SSL_ERROR_WANT_READ:
      case SSL_ERROR_WANT_WRITE:
        return {offset};
      case SSL_ERROR_SSL:
        return {offset, absl::UnauthenticatedError(security::TakeSessionError(*tls_session_))};
      default:
        return {offset, MakeErrnoError()};
    }
  }
  return {offset};
}

}  // namespace gyre::transport
