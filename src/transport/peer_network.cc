#include "src/transport/peer_network.h"

#include <algorithm>
#include <deque>

#include "runtime/backoff.h"
#include "runtime/log.h"
#include "runtime/synchronization.h"
#include "src/api/address.h"
#include "src/transport/peer_dialer.h"

namespace gyre::transport {
namespace {

constexpr size_t kOtherBytesMax = size_t{32} << 20;
constexpr size_t kEnvelopeOverheadBytes = 400;
constexpr size_t kFrameBytes = size_t{2} << 20;
constexpr Duration kItemsAgeMax = 10s;
constexpr Duration kOtherAgeMax = 2s;  // By then the sender has timed out.
constexpr Duration kIdleTimeout = 60s;
constexpr Duration kCleanupInterval = 2s;
// The next frame is built once the stream has no more than this queued.
constexpr size_t kUnsentBytesMax = size_t{128} << 10;
constexpr Duration kReconnectDelayMin = 25ms;
constexpr Duration kReconnectDelayMax = 400ms;
constexpr Duration kDnsReconnectDelayMax = 1s;
// After this many cleanup intervals without input, a connection is pinged. After twice as many, it
// is closed.
constexpr int kIdleIntervalsBeforePing = 2;

bool HasDnsName(const std::string& address) {
  const absl::StatusOr<Address> parsed = ParseAddress(address);
  return parsed.ok() && parsed->IsDnsName();
}

}  // namespace

class PeerNetwork::PeerConnection {
 public:
  // A connection for item traffic adds the size of its queue to `item_bytes`.
  PeerConnection(EventLoop& loop, const NodeCredentials& credentials, const ConnectionKey& key,
                 size_t& item_bytes)
      : loop_(loop),
        shared_bytes_(key.second == messaging::TrafficClass::kData ? &item_bytes : nullptr),
        credentials_(credentials),
        address_(key.first),
        has_dns_name_(HasDnsName(address_)),

        age_max_(key.second == messaging::TrafficClass::kData ? kItemsAgeMax : kOtherAgeMax),
        writer_wakeup_(loop) {}

  bool IsClosed() const { return is_closed_; }
  size_t GetSharedBytes() const { return shared_bytes_ != nullptr ? bytes_ : 0; }

  void EnqueueEnvelope(pb::Envelope envelope) {
    last_used_at_ = loop_.GetTime();
    const size_t bytes = envelope.ByteSizeLong() + kEnvelopeOverheadBytes;
    queue_.push_back({std::move(envelope), bytes, last_used_at_});
    bytes_ += bytes;
    if (shared_bytes_ != nullptr) *shared_bytes_ += bytes;
    while (shared_bytes_ == nullptr && bytes_ > kOtherBytesMax) PopEnvelope();
    writer_wakeup_.NotifyAll();
  }

  void PopEnvelope() {
    bytes_ -= queue_.front().bytes;
    if (shared_bytes_ != nullptr) *shared_bytes_ -= queue_.front().bytes;
    queue_.pop_front();
  }

  void RemoveExpiredEntries() {
    while (!queue_.empty() && queue_.front().enqueued_at < loop_.GetTime() - age_max_)
      PopEnvelope();
    if (last_used_at_ < loop_.GetTime() - kIdleTimeout) Close();
    if (connection_ == nullptr) return;
    const uint64_t received_byte_count = connection_->GetReceivedByteCount();
    idle_interval_count_ =
        std::exchange(received_byte_count_, received_byte_count) == received_byte_count
            ? idle_interval_count_ + 1
            : 0;
    if (idle_interval_count_ == kIdleIntervalsBeforePing) connection_->SendPing();
    if (address_mismatch_ || idle_interval_count_ == 2 * kIdleIntervalsBeforePing) Disconnect();
  }

  void Close() {
    is_closed_ = true;
    while (!queue_.empty()) PopEnvelope();
    Disconnect();
  }

  Task<> RunReconnectLoop() {
    ExponentialBackoff backoff(kReconnectDelayMin,
                               has_dns_name_ ? kDnsReconnectDelayMax : kReconnectDelayMax);
    for (absl::Status logged_error; !is_closed_;) {
      auto connection = co_await DialPeer(loop_, credentials_, address_);
      if (connection.ok()) {
        connection_ = *std::move(connection);
        const Time start = loop_.GetTime();
        co_await RunStream();
        connection_.reset();
        if (loop_.GetTime() - start > backoff.GetDelay()) backoff.ResetDelay();
      } else if (absl::IsUnauthenticated(connection.status()) &&
                 connection.status() != logged_error) {
        logged_error = connection.status();
        LogWarning("the TLS handshake with {} failed: {}", address_, logged_error);
      }
      co_await Sleep(loop_, backoff.TakeDelay());
    }
  }

 private:
  struct QueuedEnvelope {
    pb::Envelope envelope;
    size_t bytes;
    Time enqueued_at;
  };

  void Disconnect() {
    if (connection_ != nullptr)
      connection_->Close(absl::CancelledError("the connection is not needed"));
  }

  Task<> RunStream() {
    address_mismatch_ = false;
    idle_interval_count_ = 0;
    const std::shared_ptr<GrpcStream> stream = StartPeerCall(*connection_, kDeliverPath);
    if (stream == nullptr) co_return;
    const security::Principal peer =
        PeerIdentity(credentials_, connection_->GetSocket()).MakePrincipal();
    // A stale DNS record may point to another node that now has the IP address. The stream is used
    // despite a mismatch, since a name in --join need not be the one that the node advertises.
    if (has_dns_name_) {
      const absl::StatusOr<pb::NodeInstance> instance =
          co_await RequestPeerInstance(loop_, *connection_);
      address_mismatch_ = instance.ok() ? instance->address() != address_
                                        : !absl::IsDeadlineExceeded(instance.status());
    }
    // After an expiry, a new connection verifies the peer's current certificate.
    const RequestContext context{.cancellation = &stream->GetCancellation()};
    while (!is_closed_ && !context.IsCancelled() && peer.CheckExpiry().ok()) {
      if (queue_.empty()) {
        co_await writer_wakeup_.Wait(context);
      } else if (stream->CountUnsentBytes() > kUnsentBytesMax) {
        co_await stream->WaitUntilSent(kUnsentBytesMax);
      } else {
        stream->SendMessage(TakeFrame());
      }
    }
  }

  pb::Frame TakeFrame() {
    pb::Frame frame;
    for (size_t bytes = 0; !queue_.empty() && bytes < kFrameBytes; PopEnvelope()) {
      bytes += queue_.front().bytes;
      frame.add_envelopes()->Swap(&queue_.front().envelope);
    }
    return frame;
  }

  EventLoop& loop_;
  size_t* const shared_bytes_;
  const NodeCredentials& credentials_;
  const std::string address_;
  const bool has_dns_name_;

  const Duration age_max_;
  std::unique_ptr<Http2Connection> connection_;
  uint64_t received_byte_count_ = 0;
  int idle_interval_count_ = 0;
  std::deque<QueuedEnvelope> queue_;
  size_t bytes_ = 0;

  Time last_used_at_{};
  AsyncConditionVariable writer_wakeup_;
  bool address_mismatch_ = false;

  bool is_closed_ = false;
};

PeerNetwork::PeerNetwork(EventLoop& loop, const NodeCredentials& credentials, size_t bytes_max)
    : loop_(loop), credentials_(credentials), bytes_max_(bytes_max) {
  RemoveExpiredEntries();
}

PeerNetwork::~PeerNetwork() = default;

void PeerNetwork::Send(const std::string& address, messaging::TrafficClass traffic_class,
                       pb::Envelope envelope) {
  if (is_closed_) return;
  const auto [entry, is_new] = connections_.try_emplace({address, traffic_class});
  if (is_new)
    entry->second =
        std::make_shared<PeerConnection>(loop_, credentials_, entry->first, item_bytes_);
  entry->second->EnqueueEnvelope(std::move(envelope));
  if (is_new) tasks_.Spawn(RunConnection(entry->second));
  if (item_bytes_ > bytes_max_) DropOldestEnvelopes();
}

void PeerNetwork::DropOldestEnvelopes() {
  const auto get_queued_bytes = [](const auto& entry) { return entry.second->GetSharedBytes(); };
  PeerConnection& largest_queue =
      *std::ranges::max_element(connections_, {}, get_queued_bytes)->second;
  // Drop to 15/16 of the limit, so that the search is not repeated for each envelope.
  while (item_bytes_ > bytes_max_ / 16 * 15 && largest_queue.GetSharedBytes() > 0)
    largest_queue.PopEnvelope();
}

Task<> PeerNetwork::RunConnection(std::shared_ptr<PeerConnection> connection) {
  co_await connection->RunReconnectLoop();
}

void PeerNetwork::RemoveExpiredEntries() {
  for (const auto& [key, connection] : connections_) connection->RemoveExpiredEntries();
  std::erase_if(connections_, [](const auto& entry) { return entry.second->IsClosed(); });
  loop_.ScheduleAfter(kCleanupInterval, [this] { RemoveExpiredEntries(); });
}

void PeerNetwork::Close() {
  is_closed_ = true;
  for (const auto& [key, connection] : connections_) connection->Close();
}

}  // namespace gyre::transport
