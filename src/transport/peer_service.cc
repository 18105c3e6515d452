#include "src/transport/peer_service.h"

#include <algorithm>
#include <utility>

#include "runtime/format.h"
#include "src/transport/http2/http2_connection.h"

namespace gyre::transport {
namespace {

// The largest frame that a peer may send: a batch of replies, plus a safety margin.
constexpr size_t kFrameBytesMax = size_t{24} << 20;
constexpr size_t kLookaheadBytes = size_t{4} << 20;
// Bounds the effect of a jump of the wall clock on the detection of an expiry.
constexpr Duration kExpiryCheckInterval = 60s;

}  // namespace

Task<absl::Status> ReadPeerMessage(GrpcStream& stream, google::protobuf::MessageLite& message,
                                   RequestContext context) {
  const absl::StatusOr<std::optional<size_t>> size = co_await stream.ReadMessageSize(context);
  if (!size.ok()) co_return size.status();
  if (!size->has_value()) co_return absl::OutOfRangeError("the stream has ended");
  if (**size > kFrameBytesMax) {
    co_return absl::InvalidArgumentError(
        FormatText("the message has {} bytes, and the limit is {}", **size, kFrameBytesMax));
  }
  const absl::StatusOr<std::string> bytes = co_await stream.ReadMessageBody(context);
  if (!bytes.ok()) co_return bytes.status();
  co_return message.ParseFromString(*bytes)
      ? absl::OkStatus()
      : absl::InvalidArgumentError("the message is malformed");
}

Task<> ServeDeliverCall(Loop& loop, std::shared_ptr<GrpcStream> stream,
                        security::Principal principal, const EnvelopeHandler& receive) {
  stream->GetConnection()->Prioritize();
  stream->SetLookahead(kLookaheadBytes);
  absl::Status status;
  for (pb::Frame frame;
       (status.ok() || absl::IsDeadlineExceeded(status)) && principal.CheckExpiry().ok();) {
    // Waiting for the next frame instead would drop that frame, after its sender has seen it
    // written.
    RequestContext context;
    if (!principal.IsUnrestricted()) {
      const auto validity = principal.GetExpiry() - security::Principal::Clock::now();
      context.deadline =
          loop.GetTime() + std::min(std::chrono::ceil<Duration>(validity), kExpiryCheckInterval);
    }
    status = co_await ReadPeerMessage(*stream, frame, context);
    if (!status.ok() || !principal.CheckExpiry().ok()) continue;
    for (pb::Envelope& envelope : *frame.mutable_envelopes()) receive(std::move(envelope));
  }
  if (const absl::Status expiry = principal.CheckExpiry(); !expiry.ok()) {
    if (stream->GetConnection() != nullptr) stream->GetConnection()->Close(expiry);
  } else if (absl::IsOutOfRange(status)) {
    stream->SendMessage(pb::Empty());
    stream->FinishResponse(absl::OkStatus());
  } else {
    stream->FinishResponse(status);
  }
}

}  // namespace gyre::transport
