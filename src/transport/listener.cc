#include "src/transport/listener.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "runtime/descriptors.h"
#include "src/transport/socket.h"

namespace gyre::transport {
namespace {

constexpr std::chrono::milliseconds kRetryDelay{5};
// A connection whose client receives no data for this long is closed, which frees its results.
constexpr std::chrono::seconds kTcpUserTimeout{20};
// An idle connection is probed after this long, to detect a client whose host has disappeared.
constexpr int kKeepaliveIdleSeconds = 60;
constexpr int kKeepaliveIntervalSeconds = 10;
// Scanning every connection is slow, so each scan evicts an extra 1/kEvictionDivisor of the limit.
constexpr size_t kEvictionDivisor = 16;

// Returns the socket, or -1 with errno set. Connections inherit its options.
int OpenListeningSocket(const SocketAddress& address) {
  const int listener = CreateTcpSocket(address, kTcpUserTimeout);
  if (listener < 0) return -1;
  SetSocketOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  SetSocketOption(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetSocketOption(listener, IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdleSeconds);
  SetSocketOption(listener, IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveIntervalSeconds);
  if (address.storage.ss_family == AF_INET6)
    SetSocketOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (bind(listener, address.GetPointer(), address.size) == 0 && listen(listener, SOMAXCONN) == 0)
    return listener;
  const int error = errno;
  close(listener);
  errno = error;
  return -1;
}

// Returns an id that is unique to `socket` until the host reboots, or 0 if it is not a socket.
uint64_t GetSocketCookie(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

// Returns the milliseconds since `socket` last received data, multiplied by kUnusedFactor if it has
// received no more than a handshake, so that a flood of new connections cannot evict peers and busy
// clients. A connection that is already closing has the maximum score.
uint64_t ComputeIdleScore(int socket) {
  constexpr int kEstablished = 1;
  constexpr uint64_t kHandshakeBytesMax = 8192;
  constexpr uint64_t kUnusedFactor = 256;
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  if (info.tcpi_state != kEstablished) return UINT64_MAX;
  return info.tcpi_last_data_recv *
         (info.tcpi_bytes_received < kHandshakeBytesMax ? kUnusedFactor : 1);
}

}  // namespace

void TcpListener::AcceptedSocket::Shutdown() const {
  // A duplicated descriptor cannot be reused for another socket between the check and the shutdown.
  const int duplicate = dup(socket);
  if (duplicate < 0) return;
  if (GetSocketCookie(duplicate) == cookie) shutdown(duplicate, SHUT_RDWR);
  close(duplicate);
}

absl::StatusOr<std::unique_ptr<TcpListener>> TcpListener::Open(const Address& address,
                                                               size_t connections_max) {
  const absl::StatusOr<std::vector<SocketAddress>> resolved_addresses = ResolveAddress(address);
  if (!resolved_addresses.ok()) return resolved_addresses.status();
  std::unique_ptr<TcpListener> listener(new TcpListener(connections_max));
  int error = 0;
  for (const SocketAddress& resolved : *resolved_addresses) {
    const int socket = OpenListeningSocket(resolved);
    if (socket >= 0) {
      listener->sockets_.push_back(socket);
    } else if (error = errno; error == EADDRINUSE) {
      return absl::UnavailableError("the port is in use");
    }
  }
  if (!listener->sockets_.empty()) return listener;
  return absl::UnavailableError(error == EADDRNOTAVAIL ? "the address is not this host's"
                                                       : std::strerror(error));
}

TcpListener::~TcpListener() {
  Stop();
  for (const int socket : sockets_) close(socket);
}

void TcpListener::Stop() {
  is_stopping_ = true;
  for (const int socket : sockets_) shutdown(socket, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

void TcpListener::Start(ConnectionHandler handler) {
  thread_ = std::thread([this, handler = std::move(handler)] { RunAcceptLoop(handler); });
}

void TcpListener::RunAcceptLoop(const ConnectionHandler& handler) {
  std::vector<pollfd> poll_entries;
  poll_entries.reserve(sockets_.size());
  for (const int socket : sockets_) poll_entries.push_back({.fd = socket, .events = POLLIN});
  while (!is_stopping_) {
    if (poll(poll_entries.data(), poll_entries.size(), -1) < 0)
      std::this_thread::sleep_for(kRetryDelay);
    for (const pollfd& poll_entry : poll_entries) {
      if (poll_entry.revents != 0 && !is_stopping_) AcceptConnection(poll_entry.fd, handler);
    }
  }
}

void TcpListener::AcceptConnection(int listener, const ConnectionHandler& handler) {
  const size_t limit = std::min(connections_max_, GetDescriptorLimit() / 2);

  if (connections_.size() >= limit) EvictIdleConnections(limit);
  // Evicted connections count until the handler has closed them.
  if (connections_.size() >= limit) return std::this_thread::sleep_for(kRetryDelay);

  const int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket >= 0) {
    connections_.push_back({socket, GetSocketCookie(socket)});
    handler(socket);
  } else if (errno != EAGAIN && errno != ECONNABORTED) {
    std::this_thread::sleep_for(kRetryDelay);  // File descriptors may be exhausted.
  }
}

void TcpListener::EvictIdleConnections(size_t limit) {
  std::erase_if(connections_,
                [](const AcceptedSocket& it) { return GetSocketCookie(it.socket) != it.cookie; });
  if (connections_.size() < limit) return;

  std::vector<std::pair<uint64_t, const AcceptedSocket*>> eviction_candidates;
  eviction_candidates.reserve(connections_.size());
  for (const AcceptedSocket& it : connections_)
    eviction_candidates.emplace_back(ComputeIdleScore(it.socket), &it);
  std::ranges::stable_sort(eviction_candidates, std::greater(),
                           [](const auto& it) { return it.first; });
  eviction_candidates.resize(
      std::min(eviction_candidates.size(),
               eviction_candidates.size() - limit + limit / kEvictionDivisor + 1));
  for (const auto& [idle_score, connection] : eviction_candidates) connection->Shutdown();
}

}  // namespace gyre::transport
