#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/node/supervisor.h"
#include "src/service/admin/admin_handlers.h"
#include "src/service/operation_stream.h"
#include "tests/simulation/disk.h"
#include "tests/simulation/network.h"

namespace gyre::sim {

using replication::ItemOperation;
using replication::ItemResult;
using replication::Result;

using ItemCallback = std::function<void(Result<ItemResult>)>;

// The limits of one simulated client call.
struct CallLimits {
  Duration timeout = 5s;
  std::optional<Duration> cancel_after = {};
};

// A simulated machine. It runs the server's Supervisor, node, service layer and admin handlers.
class Host : private node::NodeHost {
 public:
  Host(Scheduler& scheduler, SimNetwork& network, std::string address, node::NodeOptions options,
       service::ServiceOptions service_options, size_t loop_count);
  ~Host() override;

  // Starts the process. Does nothing if it is running or the host is retired.
  void StartNode();
  // Simulates a power loss.
  void CrashNode();
  // Stops the node permanently and discards its store.
  void DestroyNode();
  void PauseNode(Duration duration);
  void SetClockOffset(Duration offset);

  // False while the supervisor waits to start the node.
  bool IsRunning() const { return run_ != nullptr; }
  // True once the process has exited, or the node has been destroyed.
  bool IsRetired() const { return is_retired_; }
  // Returns 0 before the first start.
  membership::NodeId GetId() const { return id_; }
  // These require IsRunning(). The ring is null until the node belongs to a cluster.
  node::Node& GetNode() const;
  const membership::RingPtr& GetRing() const { return GetNode().GetClusterView().GetRing(); }
  bool IsServing() const { return IsRunning() && GetRing() != nullptr; }

  // Each calls `done` once for each request, asynchronously. If the node stops first, the result is
  // an error with an unknown outcome.
  void ExecuteOperation(ItemOperation operation, CallLimits limits, const ItemCallback& done);
  void ExecuteStream(std::vector<ItemOperation> operations,
                     service::OperationStream::OverloadPolicy policy, CallLimits limits,
                     const std::function<void(size_t index, Result<ItemResult>)>& done);
  void ExecuteTransaction(replication::Transaction transaction, CallLimits limits,
                          const std::function<void(Result<replication::TransactionResult>)>& done);
  void ReadPage(service::PageRequest request, CallLimits limits,
                const std::function<void(Result<service::Page>)>& done);
  template <typename Response, typename Request>
  void CallAdmin(
      const Request& request, CallLimits limits = {},
      const std::function<void(Result<Response>)>& done = [](const Result<Response>&) {}) {
    RunCall<Response>(
        0, limits, done, [this, request](size_t, RequestContext context) -> Task<Result<Response>> {
          Response response;
          const auto principal = security::Principal::MakeUnrestricted();
          const service::AdminResult result =
              co_await service::ExecuteAdminCall(GetNode(), principal, context, request, response);
          if (!result.status.ok())
            co_return replication::MakeError(result.status, result.may_have_applied);
          co_return response;
        });
  }
  // Proposes a change for which the Admin service has no call.
  void ProposeChange(
      node::ClusterAdmin::StateMutation mutation,
      std::vector<membership::NodeId> excluded_nodes = {},
      const std::function<void(absl::Status)>& done = [](const absl::Status&) {});

  // Changes to `address` and `options` take effect at the next start.
  std::string address;
  node::NodeOptions options;
  Disk disk;
  std::optional<node::ShutdownRequest> last_shutdown_request;

 private:
  struct SimProcess;
  struct SimRun;
  using CallBody = std::function<Task<>(size_t loop_index, RequestContext)>;

  Time GetTime() const override { return scheduler_.GetTime(); }
  uint64_t GenerateRandom() override { return scheduler_.DrawRandom(); }
  // The simulator tests the detection of a clone whose original cannot be reached.
  std::optional<pb::NodeInstance> IdentifyPeer(const std::string& /*address*/) override {
    return std::nullopt;
  }
  storage::MetadataFiles& GetMetadataFiles() override { return disk; }
  bool CanReopenStore() const override { return !disk.is_full; }
  absl::StatusOr<std::unique_ptr<storage::Store>> OpenStore(bool create_if_missing) override;
  absl::Status SalvageStore() override;
  absl::Status QuarantineStore() override { return DeleteStore(); }
  absl::Status DeleteStore() override;
  absl::Status DeleteQuarantinedStore() override { return absl::OkStatus(); }
  absl::StatusOr<std::string> RetainQuarantinedStore() override { return ""; }

  void RunPollLoop();
  // One step of the process's main thread.
  void PollSupervisor();
  void StartRun(node::Supervisor::NodeRun run);
  void StopRun();

  // Runs `body` on a loop, and calls `on_crash` if the node stops before `body` returns. Requires
  // IsRunning().
  void SpawnCall(size_t loop_index, CallLimits limits, const CallBody& body, Callback on_crash);
  template <typename T>
  void RunCall(size_t loop_index, CallLimits limits, const std::function<void(Result<T>)>& done,
               const std::function<Task<Result<T>>(size_t loop_index, RequestContext)>& call) {
    const auto complete = [this, done](Result<T> result) {
      scheduler_.ScheduleAfter(1us, [done, result = std::move(result)] { done(result); });
    };
    const absl::Status down_error = absl::UnavailableError("the node is down");
    if (!IsRunning())
      return scheduler_.ScheduleAfter(1ms, [=] { done(replication::MakeError(down_error)); });
    SpawnCall(
        loop_index, limits,
        [=](size_t index, RequestContext context) -> Task<> {
          complete(co_await call(index, context));
        },
        [=] { complete(replication::MakeError(down_error, /*may_have_applied=*/true)); });
  }

  Scheduler& scheduler_;
  SimNetwork& network_;
  const service::ServiceOptions service_options_;
  const size_t loop_count_;
  Duration clock_offset_{};
  membership::NodeId id_ = 0;
  bool is_retired_ = false;
  std::unique_ptr<SimProcess> process_;
  std::unique_ptr<SimRun> run_;
};

}  // namespace gyre::sim
