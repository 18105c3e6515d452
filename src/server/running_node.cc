#include "src/server/running_node.h"

#include <deque>
#include <future>

#include "runtime/log.h"
#include "src/frontend/grpc/grpc_frontend.h"
#include "src/server/node_status_provider.h"
#include "src/server/options.h"

#include "runtime/format.h"
#include "runtime/process_memory.h"
#include "src/transport/peer_network.h"

namespace gyre::server {
namespace {

constexpr Duration kDrainPollInterval = 5ms;
// Time to send the last responses, before the long-lived streams are cancelled.
constexpr Duration kShutdownGracePeriod = 100ms;

class RunningNode {
 public:
  RunningNode(const transport::NodeCredentials& credentials, std::unique_ptr<storage::Store> store,
              http::HttpEndpoints* http_endpoints)
      : credentials_(credentials), store_(std::move(store)), http_endpoints_(http_endpoints) {}

  // Everything that could call into the node stops before any part of it is destroyed.
  ~RunningNode() {
    if (http_endpoints_ != nullptr) http_endpoints_->DetachNode();
    listener_.reset();
    if (has_started_) CloseConnections();
    for (LoopThread& thread : threads_) thread.loop.Stop();
    executor_.Stop();
    store_.reset();
    for (LoopThread& thread : threads_) thread.shard_frontend.reset();
  }

  absl::Status Start(const ServerOptions& options, const node::PersistentState& persistent_state,
                     storage::MetadataFiles& metadata_files) {
    auto listener = OpenListener(options);
    if (!listener.ok()) return listener.status();
    listener_ = *std::move(listener);
    const MemoryLimits limits = ComputeMemoryLimits(options);
    while (threads_.size() < ComputeThreadCount(options)) {
      const LoopThread& thread =
          threads_.emplace_back(executor_, credentials_, limits.GetPeerQueueBytesMax());
      if (absl::Status status = thread.loop.GetStatus(); !status.ok()) return status;
    }

    node::NodeEnvironment environment{.store = store_.get(), .metadata_files = &metadata_files};
    for (LoopThread& thread : threads_)
      environment.shard_environments.push_back({&thread.loop, &thread.network});
    environment.request_shutdown = [this](node::ShutdownRequest shutdown_request) {
      if (!shutdown_request_) shutdown_request_ = std::move(shutdown_request);
    };
    auto node =
        node::Node::Create(MakeNodeOptions(options), std::move(environment), persistent_state);
    if (!node.ok()) return node.status();
    node_ = *std::move(node);

    shared_services_.emplace(*node_);
    request_memory_budget_.emplace(limits.GetRequestBytesMax());
    shared_services_->health_service.SetServing(persistent_state.ring != nullptr);
    for (size_t i = 0; i < threads_.size(); ++i) {
      LoopThread& thread = threads_[i];
      ShardFrontend& shard_frontend =
          thread.shard_frontend.emplace(*this, i, service::ServiceOptions{limits.GetWindowBytes()});
      shard_frontend.tasks.Spawn(RunMemoryReleaseLoop(thread.loop, options.memory_bytes));
    }
    CreateStatusProvider();
    for (LoopThread& thread : threads_) thread.loop.Start();

    has_started_ = true;
    listener_->Start([this](int socket) {
      const auto count_connections = [](const LoopThread& thread) {
        return thread.shard_frontend->grpc_frontend.GetConnectionCount();
      };
      std::ranges::min_element(threads_, {}, count_connections)
          ->shard_frontend->grpc_frontend.AddConnection(socket);
    });
    if (http_endpoints_ != nullptr) http_endpoints_->AttachNode(*status_provider_);
    return absl::OkStatus();
  }

  struct RunState {
    std::optional<node::ShutdownRequest> shutdown_request;
    bool has_current_data = false;
  };

  RunState PollState() {
    const bool is_ready = status_provider_->CanServe();
    if (http_endpoints_ != nullptr) http_endpoints_->SetReady(is_ready);
    for (LoopThread& thread : threads_) thread.shard_frontend->shard_service.SetReady(is_ready);
    return threads_[0].loop.RunAndWait([this] {
      shared_services_->health_service.SetServing(node_->GetClusterView().GetRing() != nullptr);
      return RunState{shutdown_request_, node_->HasCurrentData()};
    });
  }

  void Drain() {
    shared_services_->health_service.SetServing(false);
    if (http_endpoints_ != nullptr) http_endpoints_->SetReady(false);
    for (LoopThread& thread : threads_)
      thread.loop.RunAndWait([&] { thread.shard_frontend->grpc_frontend.Drain(); });
    // A client that does not read its results must not block the shutdown.
    WaitForFrontends(service::kOperationTimeout + 1s, &frontend::GrpcFrontend::IsDrained);
    const auto save_address_book = [this] { return node_->SaveAddressBook(); };
    transport::SpawnOnLoop(threads_[0].loop, threads_[0].shard_frontend->tasks, save_address_book)
        .wait();
  }

 private:
  struct ShardFrontend {
    ShardFrontend(RunningNode& owner, size_t index, service::ServiceOptions options)
        : shard_service(owner.node_->GetShard(index), *owner.request_memory_budget_, options),
          grpc_frontend(owner.threads_[index].loop, owner.credentials_, shard_service,
                        *owner.shared_services_,
                        [&node = *owner.node_, index](pb::Envelope envelope) {
                          node.HandleEnvelope(index, std::move(envelope));
                        }) {}

    service::ShardService shard_service;
    frontend::GrpcFrontend grpc_frontend;

    TaskScope tasks;
  };
  struct LoopThread {
    LoopThread(transport::Executor& executor, const transport::NodeCredentials& credentials,
               size_t queue_bytes_max)
        : loop(executor), network(loop, credentials, queue_bytes_max) {}
    transport::EventLoop loop;
    transport::PeerNetwork network;
    std::optional<ShardFrontend> shard_frontend;
  };

  void CreateStatusProvider() {
    std::vector<NodeStatusProvider::ShardHandle> shards;
    shards.reserve(threads_.size());
    for (LoopThread& thread : threads_)
      shards.push_back({thread.loop, thread.shard_frontend->shard_service});
    status_provider_.emplace(*node_, std::move(shards));
  }

  // Waits until `is_done` holds for each front end, or `timeout` has passed.
  void WaitForFrontends(Duration timeout, const auto& is_done) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    for (LoopThread& thread : threads_) {
      while (!thread.loop.RunAndWait([&] {
        return std::invoke(is_done, thread.shard_frontend->grpc_frontend);
      }) && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(kDrainPollInterval);
      }
    }
  }

  void CloseConnections() {
    for (LoopThread& thread : threads_)
      thread.loop.RunAndWait([&] { thread.shard_frontend->grpc_frontend.SendGoaway(); });
    WaitForFrontends(kShutdownGracePeriod, [](const frontend::GrpcFrontend& grpc_frontend) {
      return grpc_frontend.GetConnectionCount() == 0;
    });
    for (LoopThread& thread : threads_) thread.loop.RunAndWait([&] { thread.network.Close(); });
  }

  const transport::NodeCredentials& credentials_;
  std::unique_ptr<storage::Store> store_;
  http::HttpEndpoints* const http_endpoints_;
  transport::Executor executor_{WorkClass::kClientRead,   WorkClass::kMetadataSync,
                                WorkClass::kBackgroundIo, WorkClass::kPlanning,
                                WorkClass::kDryRun,       WorkClass::kNameResolution};
  std::optional<service::MemoryBudget> request_memory_budget_;
  std::deque<LoopThread> threads_;
  std::unique_ptr<transport::TcpListener> listener_;
  std::unique_ptr<node::Node> node_;
  std::optional<frontend::SharedServices> shared_services_;
  std::optional<NodeStatusProvider> status_provider_;
  std::optional<node::ShutdownRequest> shutdown_request_;  // Accessed only on the first loop.
  bool has_started_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<transport::TcpListener>> OpenListener(const ServerOptions& options) {
  auto listener = transport::TcpListener::Open(*transport::ParseAddress(options.listen_address),
                                               ComputeMemoryLimits(options).GetConnectionsMax());
  if (listener.ok()) return listener;
  return absl::UnavailableError(FormatText("cannot listen on {}: {}; give --listen another address",
                                           options.listen_address, listener.status()));
}

absl::StatusOr<std::optional<node::ShutdownRequest>> RunNode(
    const ServerOptions& options, const transport::NodeCredentials& credentials,
    const node::PersistentState& persistent_state, storage::MetadataFiles& metadata_files,
    std::unique_ptr<storage::Store> store, http::HttpEndpoints* http_endpoints,
    const KeepRunningCallback& keep_running) {
  RunningNode node(credentials, std::move(store), http_endpoints);
  if (absl::Status status = node.Start(options, persistent_state, metadata_files); !status.ok())
    return status;
  LogInfo("node {} listens on {}", membership::FormatId(persistent_state.identity.id()),
          options.listen_address);
  RunningNode::RunState state;
  while (!state.shutdown_request && keep_running(state.has_current_data)) state = node.PollState();
  node.Drain();
  return state.shutdown_request;
}

}  // namespace gyre::server
