#pragma once

#include <atomic>
#include <memory>
#include <set>

#include "src/frontend/grpc/admin_service.h"
#include "src/frontend/grpc/health_service.h"
#include "src/frontend/grpc/pipeline_stream_handler.h"
#include "src/transport/credentials.h"
#include "src/transport/http2/http2_connection.h"
#include "src/transport/peer_service.h"

namespace gyre::frontend {

// The services that all loops share.
struct SharedServices {
  explicit SharedServices(node::Node& node)
      : admin_service(node), local_instance(node.GetLocalInstance()) {}

  AdminService admin_service;
  HealthService health_service;
  const pb::NodeInstance local_instance;
};

// Serves the gRPC connections of one loop: authenticates each call before it reads its request, and
// routes it to its service. Confined to that loop, except where noted.
class GrpcFrontend {
 public:
  GrpcFrontend(transport::EventLoop& loop, const transport::NodeCredentials& credentials,
               service::ShardService& shard_service, SharedServices& shared_services,
               transport::EnvelopeHandler receive_envelope);

  // These two are thread-safe. The first takes ownership of `descriptor`.
  void AddConnection(int descriptor);
  size_t GetConnectionCount() const { return connection_count_; }

  // Rejects new operations as not applied, and lets in-flight operations finish.
  void Drain();
  bool IsDrained() const {
    return shard_service_.GetAdmissionController().GetInFlightCount() == 0 &&
           pipeline_handlers_.empty();
  }
  // Closes each connection once its open calls have ended.
  void SendGoaway();

 private:
  struct Connection;
  using StreamPtr = std::shared_ptr<transport::GrpcStream>;

  Task<> ServeConnection(transport::Socket socket);
  void HandleStream(Connection& connection, StreamPtr stream);
  void HandlePeerStream(StreamPtr stream, security::Principal principal);
  Task<> ServeClientCall(StreamPtr stream, service::Session::ClientPtr client,
                         security::Principal principal);
  Task<service::Result<void>> RouteCall(std::string_view path, ServerCall& call);
  Task<service::Result<void>> ServePipeline(ServerCall& call);
  void LogTlsFailure(const absl::Status& reason);

  transport::EventLoop& loop_;
  const transport::NodeCredentials& credentials_;
  service::ShardService& shard_service_;
  SharedServices& shared_services_;
  const transport::EnvelopeHandler receive_envelope_;
  StallMonitor stall_monitor_;
  Time next_tls_log_time_{};
  std::atomic<size_t> connection_count_ = 0;
  std::set<transport::Http2Connection*> connections_;
  std::set<PipelineStreamHandler*> pipeline_handlers_;
  TaskScope tasks_;
};

}  // namespace gyre::frontend
