#pragma once

// Internal to the library.

#include <chrono>
#include <deque>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "gyre/v1/admin.pb.h"
#include "runtime/backoff.h"
#include "src/client/internal/operation.h"
#include "src/client/internal/request_id_generator.h"

namespace grpc {
class CompletionQueue;
}

namespace gyre::client {

class GrpcConnection;
class Dialer;

// The client's channel to one address. It connects and reconnects, batches operations, and tracks
// the node's health. Not thread-safe.
class NodeChannel {
 public:
  // Receives ownership of each enqueued operation through exactly one of the first four callbacks.
  class ChannelListener {
   public:
    virtual ~ChannelListener() = default;
    // `deliver` runs the operation's callback with its result.
    virtual void OnSuccess(OperationPtr operation, absl::FunctionRef<void(Operation&)> deliver) = 0;
    virtual void OnFailure(OperationPtr operation, const absl::Status& status) = 0;
    // `operation` is safe to repeat, and should be sent on another channel.
    virtual void OnReroute(OperationPtr operation) = 0;
    // `operation` was not sent, and has been queued until too little of its timeout remains.
    virtual void OnQueueTimeout(OperationPtr operation) = 0;
    // Returns false if `ring` belongs to a different cluster.
    virtual bool OnRing(const NodeChannel& source, v1::GetRingResponse& ring) = 0;
  };

  // The state that all channels share. It must outlive them.
  struct ChannelContext {
    const Options& options;
    const Dialer& dialer;
    grpc::CompletionQueue& completion_queue;
    const Clock::time_point& now;
    ChannelListener& listener;
    RequestIdGenerator& request_ids;
  };

  // `is_seed` is true for an address in Options::addresses. Any other address may reach an
  // unrelated server from this host, so it is used only after its node has returned a ring of this
  // cluster.
  NodeChannel(const ChannelContext& context, std::string address, bool is_seed);
  ~NodeChannel();

  const std::string& GetAddress() const { return address_; }
  bool IsSeed() const { return is_seed_; }
  size_t GetLoad() const { return send_queue_.size() + outstanding_count_; }

  // Returns true if there is no connection, so that the channel is safe to destroy.
  bool IsClosed() const { return connection_ == nullptr; }
  // Returns true if the channel accepts operations.
  bool IsReady() const;
  // Returns true if the channel is ready, and its node is neither stalled nor unavailable.
  bool IsResponsive() const { return IsReady() && !IsStalled() && !is_unavailable_; }
  // Returns true during the first connection attempt, until it has taken Options::avoid_after.
  bool ShouldWaitForConnect() const;
  // For two ready but unresponsive channels, returns true if this one is more likely to respond.
  bool IsPreferredTo(const NodeChannel& other) const;
  // Returns the error of the last connection attempt. OK before the first attempt and after a
  // successful one.
  const absl::Status& GetConnectError() const { return connect_error_; }

  // Makes subsequent ProcessIo calls keep the channel connected.
  void RequestConnection() { should_connect_ = true; }

  // EnqueueOperation and RequestRing require IsReady().
  void EnqueueOperation(OperationPtr operation) { send_queue_.push_back(std::move(operation)); }
  void RequestRing();

  // Call after every event. Sends queued operations, and connects if a connection was requested and
  // `is_client_busy` is true.
  void ProcessIo(bool is_client_busy);
  // Call every few milliseconds while operations are unfinished. Enforces operation deadlines,
  // Options::silence_max and kConnectTimeout, and sends probes.
  void CheckTimeouts();
  // If the node is stalled, reroutes its overdue reads, and writes with a request id, that satisfy
  // `can_reroute`.
  void RerouteSlowOperations(absl::FunctionRef<bool(const Operation&)> can_reroute);
  // Starts closing the connection, without waiting for the node.
  void CancelConnection();

 private:
  bool IsStalled() const {
    return outstanding_count_ > 0 && GetTimeSinceResponse() >= context_.options.avoid_after;
  }
  Clock::duration GetTimeSinceResponse() const { return context_.now - last_response_at_; }

  void FlushSendQueue();
  // Gives `operation` a request id if it should have one. Fails if the node would misread it.
  absl::Status PrepareForNode(Operation& operation) const;
  bool HasCapacity(const Operation& operation) const;
  void ReleaseBacklog(Operation& operation);
  void RecordSuccess(const Operation& operation);
  void WriteRequest();
  void SendProbe();
  void OnProbeResult(const v1::Result& result);
  void SendUnaryRequest(const Operation& operation);
  void OnResponse(v1::PipelineResponse& response);
  void OnConnectionEnded();
  void RecordFailure(int code);
  OperationPtr TakeInFlightOperation(uint64_t id);
  void RerouteQueuedOperations();

  const ChannelContext& context_;
  const std::string address_;
  const bool is_seed_;
  bool should_connect_;

  std::unique_ptr<GrpcConnection> connection_;
  Clock::time_point connect_at_;
  ExponentialBackoff reconnect_backoff_{std::chrono::milliseconds(25),
                                        std::chrono::milliseconds(400)};
  absl::Status connect_error_;
  bool handshake_done_ = false;  // The node has responded on this connection.
  bool cluster_verified_ = false;
  uint32_t protocol_ = 0;  // From the last response.

  std::deque<OperationPtr> send_queue_;
  absl::flat_hash_map<uint64_t, OperationPtr> in_flight_;
  ThroughputEstimator backlog_;  // Of the in-flight operations.
  Clock::time_point newest_success_sent_at_;
  Clock::time_point full_at_;  // When HasCapacity last returned false.
  v1::PipelineRequest request_;
  size_t outstanding_count_ =
      0;  // Results not yet received, including those of abandoned operations.
  Clock::time_point last_response_at_;  // Or when outstanding_count_ became nonzero, if later.
  // No operation has succeeded since an error that satisfies ShouldFailOver.
  bool is_unavailable_ = false;
  Clock::time_point last_unavailable_at_;
  uint64_t probe_count_ = 0;
  // Whether the last probe was sent while `is_unavailable_`.
  bool is_probing_recovery_ = false;
  bool supports_probe_ = true;  // If false, a get is sent instead of a ProbeRequest.
};

}  // namespace gyre::client
