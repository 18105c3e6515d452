#pragma once

// The Peer service of transport.proto.

#include <functional>
#include <memory>
#include <string_view>

#include "gyre/internal/transport.pb.h"
#include "membership/ring/layout.h"
#include "src/security/access.h"
#include "src/transport/http2/grpc_stream.h"

namespace gyre::transport {

inline constexpr std::string_view kDeliverPath = "/gyre.internal.Peer/Deliver";
inline constexpr std::string_view kIdentifyPath = "/gyre.internal.Peer/Identify";

using EnvelopeHandler = std::function<void(pb::Envelope)>;

// Parses the next message of `stream`. Returns OUT_OF_RANGE after the last one.
Task<absl::Status> ReadPeerMessage(GrpcStream& stream, google::protobuf::MessageLite& message,
                                   RequestContext context);

// Serves a Deliver call from the node `principal`, and calls `receive` with each envelope. It
// closes the connection when the certificate expires: the sender would otherwise keep using it, and
// never present its renewed certificate.
Task<> ServeDeliverCall(Loop& loop, std::shared_ptr<GrpcStream> stream,
                        security::Principal principal, const EnvelopeHandler& receive);

}  // namespace gyre::transport
