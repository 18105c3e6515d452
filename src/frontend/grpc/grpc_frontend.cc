#include "src/frontend/grpc/grpc_frontend.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "runtime/log.h"
#include "src/frontend/grpc/reflection_service.h"
#include "src/frontend/grpc/unary_call_handler.h"

namespace gyre::frontend {
namespace {

using service::AdmissionController;
using service::MakeError;
using service::Result;

constexpr std::string_view kPipelinePath = "/gyre.v1.KeyValue/Pipeline";
constexpr std::string_view kKeyValuePrefix = "/gyre.v1.KeyValue/";
constexpr Duration kUnaryTimeoutMax = 30s;
constexpr Duration kHealthRequestTimeout = 3s;
constexpr Duration kHandshakeTimeout = 120s;
// A connection may present any number of tokens, valid or not.
constexpr size_t kClientsPerConnectionMax = 8;

Task<Result<void>> ConvertStatusToResult(Task<absl::Status> task) {
  const absl::Status status = co_await task;
  co_return status.ok() ? Result<void>() : MakeError(status);
}

bool IsHealthPath(std::string_view path) {
  return path == HealthService::kCheckPath || path == HealthService::kWatchPath;
}

// A unary call gets 90% of the client's timeout, so that the client still learns whether its
// request was applied.
Time ComputeDeadline(const transport::GrpcStream::RequestHeaders& headers, Time now) {
  if (IsHealthPath(headers.path)) return now + kHealthRequestTimeout;
  if (headers.path == kPipelinePath) return headers.timeout ? now + *headers.timeout : Time::max();
  const Time deadline = headers.timeout ? now + *headers.timeout / 10 * 9 : Time::max();
  return headers.path.starts_with(kKeyValuePrefix) ? std::min(deadline, now + kUnaryTimeoutMax)
                                                   : deadline;
}

}  // namespace

struct GrpcFrontend::Connection {
  // Returns the state for admission control that the calls of `principal` share.
  service::Session::ClientPtr GetClient(const security::Principal& principal) {
    const std::string& tenant =
        principal.GetTokenHash() ? *principal.GetTokenHash() : identity->GetSubject();
    if (const auto found = clients.find(tenant); found != clients.end()) return found->second;
    if (clients.size() == kClientsPerConnectionMax) clients.erase(clients.begin());
    return clients[tenant] = std::make_shared<AdmissionController::ClientUsage>(admission, tenant);
  }

  AdmissionController& admission;
  AdmissionController::MemoryReservation blocked_output{admission, nullptr, 0};
  std::optional<StallMonitor::Transfer> blocked_transfer = {};
  std::optional<transport::PeerIdentity> identity = {};  // Set by the first call.
  std::map<std::string, service::Session::ClientPtr> clients = {};
  std::optional<transport::Http2Connection> http2 = {};
};

GrpcFrontend::GrpcFrontend(transport::EventLoop& loop,
                           const transport::NodeCredentials& credentials,
                           service::ShardService& shard_service, SharedServices& shared_services,
                           transport::EnvelopeHandler receive_envelope)
    : loop_(loop),
      credentials_(credentials),
      shard_service_(shard_service),
      shared_services_(shared_services),
      receive_envelope_(std::move(receive_envelope)),
      stall_monitor_(loop, shard_service.GetAdmissionController()) {}

void GrpcFrontend::AddConnection(int descriptor) {
  auto socket =
      credentials_.WrapSocket(descriptor, transport::NodeCredentials::SocketRole::kGrpcServer);
  if (!socket) return;
  ++connection_count_;
  loop_.Post([this, socket = *std::move(socket)]() mutable {
    tasks_.Spawn(ServeConnection(std::move(socket)));
  });
}

void GrpcFrontend::Drain() {
  shard_service_.BeginDrain();
  for (PipelineStreamHandler* handler : pipeline_handlers_) handler->Drain();
}

void GrpcFrontend::SendGoaway() {
  for (transport::Http2Connection* connection : connections_) connection->SendGoaway();
}

Task<> GrpcFrontend::ServeConnection(transport::Socket socket) {
  Connection connection{shard_service_.GetAdmissionController()};
  const auto on_stream = [&](StreamPtr stream) { HandleStream(connection, std::move(stream)); };
  const auto on_output_blocked = [&](size_t bytes) {
    connection.blocked_output.SetBytes(bytes);
    connection.blocked_transfer.reset();
    if (bytes == 0) return;
    connection.blocked_transfer.emplace(stall_monitor_, [&] {
      connection.http2->Close(absl::ResourceExhaustedError("the client does not read"));
    });
  };
  transport::Http2Connection& http2 = connection.http2.emplace(
      loop_, std::move(socket),
      transport::Http2Connection::ServerCallbacks{on_stream, on_output_blocked});
  connections_.insert(&http2);
  const absl::Status handshake_status =
      co_await http2.WaitUntilReady({loop_.GetTime() + kHandshakeTimeout});
  if (!handshake_status.ok()) http2.Close(handshake_status);
  const absl::Status reason = co_await http2.WaitUntilClosed();
  if (absl::IsUnauthenticated(reason)) LogTlsFailure(reason);
  connections_.erase(&http2);
  --connection_count_;
}

// Anyone can cause these, so they are rate-limited.
void GrpcFrontend::LogTlsFailure(const absl::Status& reason) {
  constexpr Duration kLogInterval = 10s;
  if (loop_.GetTime() < next_tls_log_time_) return;
  next_tls_log_time_ = loop_.GetTime() + kLogInterval;
  LogWarning("an incoming TLS connection failed: {}", reason);
}

void GrpcFrontend::HandleStream(Connection& connection, StreamPtr stream) {
  if (!connection.identity)
    connection.identity.emplace(credentials_, connection.http2->GetSocket());
  const transport::GrpcStream::RequestHeaders& headers = stream->GetRequestHeaders();
  security::Principal principal = connection.identity->MakePrincipal(headers.authorization);
  const bool is_peer_call =
      headers.path == transport::kDeliverPath || headers.path == transport::kIdentifyPath;
  if (is_peer_call && headers.status.ok() && (principal.IsUnrestricted() || principal.IsNode()))
    return HandlePeerStream(std::move(stream), std::move(principal));
  service::Session::ClientPtr client = connection.GetClient(principal);
  tasks_.Spawn(ServeClientCall(std::move(stream), std::move(client), std::move(principal)));
}

// Peers are exempt from admission control.
void GrpcFrontend::HandlePeerStream(StreamPtr stream, security::Principal principal) {
  if (stream->GetRequestHeaders().path == transport::kDeliverPath) {
    return tasks_.Spawn(transport::ServeDeliverCall(loop_, std::move(stream), std::move(principal),
                                                    receive_envelope_));
  }
  const absl::Status status = principal.CheckExpiry();
  if (status.ok()) stream->SendMessage(shared_services_.local_instance);
  stream->FinishResponse(status);
}

Task<> GrpcFrontend::ServeClientCall(StreamPtr stream, service::Session::ClientPtr client,
                                     security::Principal principal) {
  const transport::GrpcStream::RequestHeaders& headers = stream->GetRequestHeaders();
  service::Session session(shard_service_, std::move(client), std::move(principal),
                           {ComputeDeadline(headers, loop_.GetTime()), &stream->GetCancellation()});
  ServerCall call(session, *stream, stall_monitor_);
  absl::Status status = headers.status;
  if (!IsHealthPath(headers.path)) {
    if (status.ok()) status = session.Authenticate();
    if (status.ok()) status = session.CheckMemory(0);
  }
  Task<Result<void>> handler = status.ok() ? RouteCall(headers.path, call) : RejectCall(status);
  Result<void> result = co_await handler;
  co_await call.FinishCall(std::move(result));
}

Task<Result<void>> GrpcFrontend::RouteCall(std::string_view path, ServerCall& call) {
  if (const CallHandler handler = FindUnaryCallHandler(path)) return handler(call);
  if (path == kPipelinePath) return ServePipeline(call);
  if (path.starts_with(AdminService::kPathPrefix))
    return shared_services_.admin_service.HandleCall(path.substr(AdminService::kPathPrefix.size()),
                                                     call);
  if (path == HealthService::kCheckPath)
    return ConvertStatusToResult(shared_services_.health_service.HandleCheck(call));
  if (path == HealthService::kWatchPath)
    return ConvertStatusToResult(shared_services_.health_service.HandleWatch(call));
  if (IsReflectionPath(path)) return ConvertStatusToResult(HandleReflectionCall(call));
  if (path == transport::kDeliverPath || path == transport::kIdentifyPath)
    return RejectCall(absl::PermissionDeniedError("this method requires a node certificate"));
  return RejectUnknownMethod();
}

Task<Result<void>> GrpcFrontend::ServePipeline(ServerCall& call) {
  PipelineStreamHandler handler(call);
  pipeline_handlers_.insert(&handler);
  Result<void> result = co_await handler.ServeStream();
  pipeline_handlers_.erase(&handler);
  co_return result;
}

}  // namespace gyre::frontend
