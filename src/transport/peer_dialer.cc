#include "src/transport/peer_dialer.h"

#include <utility>
#include <vector>

#include "runtime/blocking.h"

namespace gyre::transport {
namespace {

constexpr Duration kConnectTimeout = 1200ms;
constexpr Duration kIdentifyTimeout = 1s;
// Closes a connection that loses all packets, before TCP's retransmission backoff grows long.
constexpr std::chrono::seconds kTcpUserTimeout = 3s;

Task<absl::StatusOr<std::unique_ptr<Http2Connection>>> ConnectToAddress(
    EventLoop& loop, const NodeCredentials& credentials, const SocketAddress& address) {
  const int descriptor = CreateTcpSocket(address, kTcpUserTimeout);
  if (descriptor < 0) co_return absl::UnavailableError("cannot create a socket");
  std::optional<Socket> socket =
      credentials.WrapSocket(descriptor, NodeCredentials::SocketRole::kGrpcClient);
  if (!socket ||
      (connect(descriptor, address.GetPointer(), address.size) != 0 && errno != EINPROGRESS))
    co_return absl::UnavailableError("cannot connect");
  auto connection = std::make_unique<Http2Connection>(loop, *std::move(socket));
  connection->Prioritize();
  const absl::Status status =
      co_await connection->WaitUntilReady({loop.GetTime() + kConnectTimeout});
  if (!status.ok()) co_return status;
  co_return connection;
}

}  // namespace

Task<absl::StatusOr<std::unique_ptr<Http2Connection>>> DialPeer(EventLoop& loop,
                                                                const NodeCredentials& credentials,
                                                                std::string address) {
  const absl::StatusOr<Address> parsed = ParseAddress(address);
  if (!parsed.ok()) co_return parsed.status();
  const auto resolve = [&] { return ResolveAddress(*parsed); };
  absl::StatusOr<std::vector<SocketAddress>> socket_addresses;
  if (parsed->IsDnsName()) {
    socket_addresses = co_await RunBlocking(loop, WorkClass::kNameResolution, resolve);
  } else {
    socket_addresses = resolve();
  }
  if (!socket_addresses.ok()) co_return socket_addresses.status();
  absl::StatusOr<std::unique_ptr<Http2Connection>> connection;
  for (const SocketAddress& socket_address : *socket_addresses) {
    connection = co_await ConnectToAddress(loop, credentials, socket_address);
    if (connection.ok()) break;
  }
  co_return connection;
}

Task<absl::StatusOr<pb::NodeInstance>> RequestPeerInstance(Loop& loop,
                                                           Http2Connection& connection) {
  const std::shared_ptr<GrpcStream> stream = StartPeerCall(connection, kIdentifyPath);
  if (stream == nullptr) co_return absl::UnavailableError("the connection is closed");
  stream->SendMessage(pb::Empty());
  stream->FinishRequest();
  pb::NodeInstance instance;
  const absl::Status status =
      co_await ReadPeerMessage(*stream, instance, {loop.GetTime() + kIdentifyTimeout});
  if (!status.ok()) co_return status;
  co_return instance;
}

std::optional<pb::NodeInstance> IdentifyPeer(const NodeCredentials& credentials,
                                             const std::string& address) {
  Executor executor{WorkClass::kNameResolution};
  EventLoop loop(executor);
  if (!loop.GetStatus().ok()) return std::nullopt;
  TaskScope tasks;
  loop.Start();
  const auto identify = [&]() -> Task<absl::StatusOr<pb::NodeInstance>> {
    const auto connection = co_await DialPeer(loop, credentials, address);
    if (!connection.ok()) co_return connection.status();
    co_return co_await RequestPeerInstance(loop, **connection);
  };
  absl::StatusOr<pb::NodeInstance> instance = SpawnOnLoop(loop, tasks, identify).get();
  loop.Stop();
  executor.Stop();
  return instance.ok() ? std::optional(*std::move(instance)) : std::nullopt;
}

}  // namespace gyre::transport
