#pragma once

#include <memory>
#include <optional>
#include <string>

#include "src/transport/credentials.h"
#include "src/transport/http2/http2_connection.h"
#include "src/transport/peer_service.h"

namespace gyre::transport {

// Connects to the node at `address`, trying each of its IP addresses in turn. A DNS name is
// resolved on each call. Returns UNAUTHENTICATED for a failure of TLS.
Task<absl::StatusOr<std::unique_ptr<Http2Connection>>> DialPeer(EventLoop& loop,
                                                                const NodeCredentials& credentials,
                                                                std::string address);

// Returns the node instance at the other end of `connection`, or DEADLINE_EXCEEDED after a second.
Task<absl::StatusOr<pb::NodeInstance>> RequestPeerInstance(Loop& loop, Http2Connection& connection);

// Returns null if `connection` accepts no more calls. `path` is one of those in peer_service.h.
inline std::shared_ptr<GrpcStream> StartPeerCall(Http2Connection& connection,
                                                 std::string_view path) {
  return connection.StartCall(security::kNodeName, path);
}

// Returns the node instance at `address`, or nullopt if none responds. Blocks.
std::optional<pb::NodeInstance> IdentifyPeer(const NodeCredentials& credentials,
                                             const std::string& address);

}  // namespace gyre::transport
