#include "src/client/internal/node_channel.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "gyre/v1/admin.grpc.pb.h"
#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/api/time_conversion.h"
#include "src/client/internal/connection.h"

namespace gyre::client {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kProbeInterval{100};
// The ids of the user's operations start at 1.
constexpr uint64_t kProbeId = 0;

// A message accepts no more operations once it has this size, so the last one cannot push it past
// kMessageBytesMax.
constexpr size_t kBatchBytes = size_t{1} << 20;
constexpr size_t kFramingBytesMax = 96;
constexpr size_t kBatchSplitThreshold = 128;
constexpr milliseconds kDrainTimeMax{500};
// Far above a slow sync, since a repeat contends with the first attempt.
constexpr milliseconds kWriteRerouteDelay{1000};
static_assert(kBatchBytes + kValueBytesMax <= kMessageBytesMax / 4 * 3);

}  // namespace

NodeChannel::NodeChannel(const ChannelContext& context, std::string address, bool is_seed)
    : context_(context),
      address_(std::move(address)),
      is_seed_(is_seed),
      should_connect_(is_seed) {}

NodeChannel::~NodeChannel() = default;

bool NodeChannel::IsReady() const { return cluster_verified_ && connection_->IsOpen(); }

bool NodeChannel::ShouldWaitForConnect() const {
  const bool is_first_attempt = connect_at_ == Clock::time_point();
  return is_first_attempt && !handshake_done_ &&
         (IsClosed() || GetTimeSinceResponse() < context_.options.avoid_after);
}

bool NodeChannel::IsPreferredTo(const NodeChannel& other) const {
  if (IsStalled() != other.IsStalled()) return other.IsStalled();
  return IsStalled() ? last_response_at_ > other.last_response_at_
                     : last_unavailable_at_ < other.last_unavailable_at_;
}

void NodeChannel::RequestRing() {
  connection_->StartUnaryCall(&v1::Admin::Stub::AsyncGetRing, v1::GetRingRequest(),
                              [this](const grpc::Status& status, v1::GetRingResponse& ring,
                                     const grpc::ClientContext& /*call*/) {
                                cluster_verified_ |=
                                    status.ok() && context_.listener.OnRing(*this, ring);
                                if (!cluster_verified_) CancelConnection();
                              });
}

void NodeChannel::ProcessIo(bool is_client_busy) {
  if (connection_ && connection_->HasEnded()) OnConnectionEnded();
  if (IsClosed()) {
    if (!should_connect_ || !is_client_busy || context_.now < connect_at_) return;
    connection_ = std::make_unique<GrpcConnection>(
        context_.dialer, address_, context_.completion_queue,
        [this](v1::PipelineResponse& response) { OnResponse(response); });
    last_response_at_ = context_.now;
  }
  if (!connection_->IsWritable()) return;
  // Probe first: a write on a stream that the node has not accepted yet risks an unnecessary
  // unknown outcome.
  if (!handshake_done_ && outstanding_count_ == 0) return SendProbe();
  FlushSendQueue();
}

void NodeChannel::FlushSendQueue() {
  // Limit a message to half the load. With a single message in flight, the client and the node
  // would alternate, each idle half the time.
  const size_t batch_size_max = std::max(kBatchSplitThreshold, (GetLoad() + 1) / 2);
  auto& batch = *request_.mutable_operations();
  for (size_t bytes = 0;
       !send_queue_.empty() && bytes < kBatchBytes && std::cmp_less(batch.size(), batch_size_max);
       send_queue_.pop_front()) {
    Operation& operation = *send_queue_.front();
    // An operation sent this close to its deadline is likely to end with an unknown outcome.
    const auto remaining_time_min =
        std::min<Clock::duration>(operation.GetTimeout() / 2, 4 * kDrainTimeMax);
    if (full_at_ > operation.started_at && operation.deadline - context_.now < remaining_time_min) {
      context_.listener.OnQueueTimeout(std::move(send_queue_.front()));
      continue;
    }
    if (const absl::Status status = PrepareForNode(operation); !status.ok()) {
      context_.listener.OnFailure(std::move(send_queue_.front()), status);
      continue;
    }
    if (!HasCapacity(operation)) {
      full_at_ = context_.now;
      break;
    }
    backlog_.AddPendingCost(operation.GetCost(), ToMicros(context_.now));
    operation.in_channel_backlog = true;
    ++operation.attempt_count;
    operation.sent_at = context_.now;
    in_flight_.emplace(operation.GetId(), std::move(send_queue_.front()));
    if (operation.IsUnary()) {
      SendUnaryRequest(operation);
    } else {
      bytes += operation.bytes + kFramingBytesMax;
      // The message borrows the request to avoid a copy, and releases it below.
      batch.UnsafeArenaAddAllocated(&operation.request);
    }
  }
  if (batch.empty()) return;
  WriteRequest();
  batch.UnsafeArenaExtractSubrange(0, batch.size(), nullptr);
}

absl::Status NodeChannel::PrepareForNode(Operation& operation) const {
  if (protocol_ == 0 && (operation.has_generated_id || operation.may_have_applied))
    return absl::UnavailableError(address_ + " must be upgraded");
  if (protocol_ == 0 && operation.needs_request_id_protocol) {
    return absl::FailedPreconditionError(
        FormatText("{} runs a version without request ids, transactions and the calls that came "
                   "with them; upgrade every node, and run `gyre upgrade finalize`",
                   address_));
  }
  if (protocol_ >= kRequestIdProtocol && context_.options.attach_request_ids &&
      (operation.is_transaction_write || operation.IsReadModifyWrite()) &&
      !operation.HasRequestId()) {
    operation.GetRequestId() = context_.request_ids.GenerateId();
    operation.has_generated_id = true;
  }
  return absl::OkStatus();
}

// A sent operation cannot be cancelled, so in-flight work is limited to what the node can complete
// within `drain_time_max`.
bool NodeChannel::HasCapacity(const Operation& operation) const {
  const auto drain_time_max = std::min<Clock::duration>(operation.GetTimeout() / 8, kDrainTimeMax);
  return backlog_.GetPendingCost() <
         backlog_.EstimateCapacity(ToMicros(drain_time_max), ToMicros(context_.now));
}

void NodeChannel::ReleaseBacklog(Operation& operation) {
  if (std::exchange(operation.in_channel_backlog, false))
    backlog_.RemovePendingCost(operation.GetCost());
}

void NodeChannel::RecordSuccess(const Operation& operation) {
  backlog_.RecordSuccess(operation.GetCost(), ToMicros(context_.now));
  newest_success_sent_at_ = std::max(newest_success_sent_at_, operation.sent_at);
}

void NodeChannel::WriteRequest() {
  if (outstanding_count_ == 0) last_response_at_ = context_.now;
  outstanding_count_ += request_.operations_size();
  connection_->WriteRequest(request_);
}

// An empty operation tests liveness, since a running node rejects it immediately. A node that was
// unavailable gets a probe that tests whether it can serve again.
void NodeChannel::SendProbe() {
  v1::Operation& probe = *request_.add_operations();
  probe.set_id(kProbeId);
  is_probing_recovery_ = is_unavailable_;
  if (is_unavailable_ && supports_probe_) {
    probe.mutable_probe();
  } else if (is_unavailable_) {
    probe.mutable_get()->set_key(FormatText("~probe/{}", ++probe_count_));
  }
  WriteRequest();
  request_ = {};
}

void NodeChannel::OnProbeResult(const v1::Result& result) {
  const int code = result.error().code();
  if (ShouldFailOver(code)) return RecordFailure(code);
  if (!is_probing_recovery_) return;
  // A node that predates ProbeRequest rejects it as an empty operation.
  if (supports_probe_ && (code == grpc::INVALID_ARGUMENT || code == grpc::PERMISSION_DENIED)) {
    supports_probe_ = false;
  } else {
    is_unavailable_ = false;
  }
}

void NodeChannel::SendUnaryRequest(const Operation& operation) {
  const auto done = [this, id = operation.GetId()](const grpc::Status& status, auto& response,
                                                   const grpc::ClientContext& call) {
    OperationPtr unary_operation = TakeInFlightOperation(id);
    if (!unary_operation) return;
    if (status.ok()) {
      RecordSuccess(*unary_operation);
      context_.listener.OnSuccess(std::move(unary_operation),
                                  [&](Operation& it) { it.DeliverResult(response); });
    } else {
      RecordFailure(status.error_code());
      absl::Status error =
          MakeErrorStatus(status.error_code(), status.error_message(),
                          unary_operation->IsWrite() && !HasNotAppliedTrailer(call));
      const auto trailer = call.GetServerTrailingMetadata().find(kClusterTimeTrailer);
      if (uint64_t micros = 0;
          trailer != call.GetServerTrailingMetadata().end() &&
          absl::SimpleAtoi({trailer->second.data(), trailer->second.size()}, &micros))
        error = AttachClusterTime(std::move(error), micros);
      context_.listener.OnFailure(std::move(unary_operation), error);
    }
  };
  if (const auto* query = std::get_if<v1::QueryRequest>(&operation.unary_request)) {
    connection_->StartUnaryCall(&v1::KeyValue::Stub::AsyncQuery, *query, done);
  } else if (const auto* transact = std::get_if<v1::TransactRequest>(&operation.unary_request)) {
    connection_->StartUnaryCall(&v1::KeyValue::Stub::AsyncTransact, *transact, done);
  } else {
    connection_->StartUnaryCall(&v1::KeyValue::Stub::AsyncScan,
                                std::get<v1::ScanRequest>(operation.unary_request), done);
  }
}

void NodeChannel::OnResponse(v1::PipelineResponse& response) {
  last_response_at_ = context_.now;
  protocol_ = response.protocol();
  outstanding_count_ -= std::min<size_t>(outstanding_count_, response.results_size());
  if (!std::exchange(handshake_done_, true)) {
    cluster_verified_ = is_seed_;
    if (!cluster_verified_ && connection_->IsOpen()) RequestRing();
  }
  if (cluster_verified_) connect_error_ = absl::OkStatus();

  for (v1::Result& result : *response.mutable_results()) {
    if (result.id() == kProbeId) {
      OnProbeResult(result);
      continue;
    }
    OperationPtr operation = TakeInFlightOperation(result.id());
    if (!result.has_error()) {
      is_unavailable_ = false;
      if (!operation) continue;
      RecordSuccess(*operation);
      // The condition failed in an earlier attempt, whose outcome lacks the current value. The
      // caller could take that for an empty value, so the write runs again as a new request.
      if (operation->has_generated_id &&
          (result.put().current().omitted() || result.delete_().current().omitted())) {
        operation->GetRequestId().clear();
        operation->has_generated_id = operation->may_have_applied = false;
        context_.listener.OnFailure(
            std::move(operation),
            absl::UnavailableError("the response with the item's current value was lost"));
        continue;
      }
      context_.listener.OnSuccess(std::move(operation),
                                  [&](Operation& it) { it.DeliverResult(result); });
      continue;
    }
    const v1::Error& error = result.error();
    RecordFailure(error.code());
    if (!operation) continue;
    const bool may_have_applied = operation->IsWrite() && !error.not_applied();
    absl::Status status = MakeErrorStatus(error.code(), error.message(), may_have_applied);
    if (error.has_cluster_time())
      status = AttachClusterTime(
          std::move(status), FromProto<std::chrono::microseconds>(error.cluster_time()).count());
    context_.listener.OnFailure(std::move(operation), status);
  }
}

void NodeChannel::RecordFailure(int code) {
  if (!ShouldFailOver(code)) return;
  is_unavailable_ = true;
  last_unavailable_at_ = context_.now;
}

void NodeChannel::OnConnectionEnded() {
  const grpc::Status& status = connection_->GetStatus();
  const bool is_interrupted = status.ok() || status.error_code() == grpc::CANCELLED;
  const int code = is_interrupted ? grpc::UNAVAILABLE : status.error_code();
  const std::string message = FormatText(
      "{}: {}", address_, is_interrupted ? "the node did not answer" : status.error_message());
  for (auto& [id, operation] : std::exchange(in_flight_, {})) {
    const bool may_have_applied =
        operation->IsWrite() && (operation->IsUnary() || !connection_->IsRemainderNotApplied());
    context_.listener.OnFailure(std::move(operation),
                                MakeErrorStatus(code, message, may_have_applied));
  }
  backlog_ = {};
  RerouteQueuedOperations();
  if (cluster_verified_) {
    reconnect_backoff_.ResetDelay();
  } else {
    reconnect_backoff_.IncreaseDelay();
  }
  connect_error_ = cluster_verified_ ? absl::OkStatus() : MakeErrorStatus(code, message, false);
  connect_at_ = context_.now + reconnect_backoff_.GetDelay();
  connection_ = nullptr;
  handshake_done_ = cluster_verified_ = is_unavailable_ = false;
  supports_probe_ = true;
  outstanding_count_ = 0;
}

void NodeChannel::CheckTimeouts() {
  if (IsClosed()) return;
  const auto is_overdue = [&](const OperationPtr& it) { return it->deadline <= context_.now; };
  for (auto next = in_flight_.begin(); next != in_flight_.end();) {
    const auto entry = next++;
    // An old operation that later ones have overtaken is blocked on its own range, so it must not
    // consume the capacity for others.
    const Clock::time_point sent_at = entry->second->sent_at;
    if (sent_at < newest_success_sent_at_ && context_.now - sent_at > 2 * kDrainTimeMax)
      ReleaseBacklog(*entry->second);
    if (!is_overdue(entry->second)) continue;
    const absl::Status status = MakeErrorStatus(
        grpc::DEADLINE_EXCEEDED, address_ + " did not answer in time", entry->second->IsWrite());
    context_.listener.OnFailure(TakeInFlightOperation(entry->first), status);
  }
  if (IsStalled() || std::ranges::any_of(send_queue_, is_overdue)) RerouteQueuedOperations();

  if (cluster_verified_
          ? outstanding_count_ > 0 && GetTimeSinceResponse() >= context_.options.silence_max
          : GetTimeSinceResponse() >= kConnectTimeout) {
    return CancelConnection();
  }
  // A unary call can be slow on a healthy node, so a probe determines whether the node is stalled.
  const bool should_probe = is_unavailable_ ? context_.now - last_unavailable_at_ >= kProbeInterval
                                            : connection_->HasUnaryCalls();
  if (should_probe && cluster_verified_ && outstanding_count_ == 0 && connection_->IsWritable())
    SendProbe();
}

void NodeChannel::RerouteSlowOperations(absl::FunctionRef<bool(const Operation&)> can_reroute) {
  if (!IsStalled()) return;
  for (auto next = in_flight_.begin(); next != in_flight_.end();) {
    const auto entry = next++;
    Operation& operation = *entry->second;
    // The timeout doubles with each attempt, so that a read that is slow on every node still
    // finishes.
    const auto scaled_wait = (context_.now - operation.sent_at) /
                             (1 << std::min<size_t>(operation.attempt_count - 1, 16));
    const bool is_repeatable =
        !operation.IsWrite() || (scaled_wait >= kWriteRerouteDelay && operation.HasRequestId());
    if (is_repeatable && scaled_wait >= context_.options.avoid_after && can_reroute(operation)) {
      if (operation.IsWrite()) operation.RecordUnknownOutcome(context_.now);
      context_.listener.OnReroute(TakeInFlightOperation(entry->first));
    }
  }
}

void NodeChannel::CancelConnection() {
  if (connection_) connection_->Cancel();
}

OperationPtr NodeChannel::TakeInFlightOperation(uint64_t id) {
  auto entry = in_flight_.extract(id);
  if (!entry) return nullptr;
  ReleaseBacklog(*entry.mapped());
  return std::move(entry.mapped());
}

void NodeChannel::RerouteQueuedOperations() {
  for (OperationPtr& operation : std::exchange(send_queue_, {})) {
    context_.listener.OnReroute(std::move(operation));
  }
}

}  // namespace gyre::client
