#include "tests/simulation/host.h"

#include <deque>
#include <map>
#include <ranges>
#include <set>

#include "runtime/check.h"

namespace gyre::sim {
namespace {

using service::OperationStream;

constexpr Duration kPollInterval = 250ms;

// The request that a client would send for `operation`. It refers to `operation` and `version`.
service::OperationRequest MakeRequest(const ItemOperation& operation,
                                      const membership::RingPtr& ring, std::string& version) {
  service::OperationRequest request{.kind = operation.kind,
                                    .level = operation.level,
                                    .keyspace = "unknown",
                                    .key = storage::ExtractPartitionKey(operation.key),
                                    .sort_key = storage::ExtractSortKey(operation.key),
                                    .value = operation.value,
                                    .ttl = operation.expiry.ttl,
                                    .delta = operation.delta,
                                    .should_return_previous = operation.should_return_previous,
                                    .request_id = operation.request.id};
  if (operation.min_value != INT64_MIN) request.min_value = operation.min_value;
  if (operation.if_version) {
    version = operation.if_version == storage::Timestamp()
                  ? ""
                  : storage::EncodeTimestamp(*operation.if_version);
    request.if_version = version;
  }
  if (ring == nullptr) return request;
  for (const pb::Keyspace& keyspace : ring->GetState().keyspaces()) {
    if (keyspace.id() == storage::ExtractKeyspaceId(operation.key))
      request.keyspace = keyspace.name();
  }
  return request;
}

}  // namespace

struct Host::SimProcess {
  SimProcess(Scheduler& scheduler, node::NodeHost& host, const std::string& address)
      : main_thread(scheduler),
        address(address),
        supervisor(host,
                   {.address = address, .restart_delay_min = 100ms, .restart_delay_max = 1s}) {}

  SimLoop main_thread;
  const std::string address;
  node::Supervisor supervisor;
};

// One run of the node. Its members are destroyed in reverse order, tasks first.
struct Host::SimRun {
  service::Session OpenSession(size_t loop_index, RequestContext context) {
    return {services[loop_index], clients[loop_index], security::Principal::MakeUnrestricted(),
            context};
  }

  std::deque<SimLoop> loops;
  std::unique_ptr<SimStore> store;
  std::unique_ptr<node::Node> node;
  service::MemoryBudget memory_budget{size_t{64} << 20};
  std::deque<service::ShardService> services;
  std::vector<service::Session::ClientPtr> clients;
  std::optional<node::ShutdownRequest> shutdown_request;
  std::map<uint64_t, Callback> crash_callbacks;
  uint64_t last_call_id = 0;
  TaskScope tasks;
};

Host::Host(Scheduler& scheduler, SimNetwork& network, std::string address,
           node::NodeOptions options, service::ServiceOptions service_options, size_t loop_count)
    : address(std::move(address)),
      options(std::move(options)),
      scheduler_(scheduler),
      network_(network),
      service_options_(service_options),
      loop_count_(loop_count) {}

Host::~Host() = default;

node::Node& Host::GetNode() const { return *run_->node; }

absl::StatusOr<std::unique_ptr<storage::Store>> Host::OpenStore(bool /*create_if_missing*/) {
  return std::make_unique<SimStore>(scheduler_, disk);
}

absl::Status Host::SalvageStore() {
  if (disk.is_full) return MakeDiskFullError();
  return disk.SalvageStore(scheduler_) ? absl::OkStatus()
                                       : absl::DataLossError("the store cannot be salvaged");
}

absl::Status Host::DeleteStore() {
  disk.DiscardStore();
  return absl::OkStatus();
}

void Host::StartNode() {
  if (process_ != nullptr || is_retired_) return;
  process_ = std::make_unique<SimProcess>(scheduler_, static_cast<node::NodeHost&>(*this), address);
  RunPollLoop();
}

void Host::RunPollLoop() {
  process_->main_thread.ScheduleAfter(kPollInterval, [this] {
    if (IsRunning() && !disk.bad_blocks.empty() && scheduler_.DrawBernoulli(0.3))
      run_->store->SimulateCompaction();
    RunPollLoop();
  });
  PollSupervisor();
}

void Host::PollSupervisor() {
  node::Supervisor& supervisor = process_->supervisor;
  if (IsRunning()) {
    const std::optional<node::ShutdownRequest> request = run_->shutdown_request;
    if (!request && supervisor.ShouldContinueRun(*run_->store, GetNode().HasCurrentData())) return;
    if (request) last_shutdown_request = request;
    StopRun();
    supervisor.FinishRun(request);
  }
  while (!IsRunning() && !supervisor.IsWaiting() && !supervisor.GetExitStatus()) {
    if (std::optional<node::Supervisor::NodeRun> run = supervisor.StartRun())
      StartRun(*std::move(run));
  }
  if (supervisor.GetExitStatus()) DestroyNode();
}

void Host::StartRun(node::Supervisor::NodeRun run) {
  id_ = run.persistent_state.identity.id();
  run_ = std::make_unique<SimRun>();
  run_->store.reset(static_cast<SimStore*>(run.store.release()));
  node::NodeEnvironment environment{.store = run_->store.get(), .metadata_files = &disk};
  while (run_->loops.size() < loop_count_) {
    environment.shard_environments.push_back({&run_->loops.emplace_back(scheduler_), &network_});
  }
  SetClockOffset(clock_offset_);
  environment.request_shutdown = [this](const node::ShutdownRequest& request) {
    if (!run_->shutdown_request) run_->shutdown_request = request;
    process_->main_thread.ScheduleAfter(scheduler_.DrawDuration(0ms, 100ms),
                                        [this] { PollSupervisor(); });
  };
  run_->node = *node::Node::Create(options, std::move(environment), run.persistent_state);
  for (size_t i = 0; i < loop_count_; ++i) {
    service::ShardService& shard_service =
        run_->services.emplace_back(GetNode().GetShard(i), run_->memory_budget, service_options_);
    run_->clients.push_back(std::make_shared<service::AdmissionController::ClientUsage>(
        shard_service.GetAdmissionController(), ""));
  }
  network_.RegisterReceiver(process_->address, [this](pb::Envelope envelope) {
    const size_t loop_index = scheduler_.DrawBelow(loop_count_);
    run_->loops[loop_index].Post([this, loop_index, envelope = std::move(envelope)]() mutable {
      GetNode().HandleEnvelope(loop_index, std::move(envelope));
    });
  });
  GYRE_CHECK(process_->supervisor.ShouldContinueRun(*run_->store, /*has_current_data=*/false));
}

// Unlike the server, it does not drain, which makes every stop a crash as well.
void Host::StopRun() {
  network_.UnregisterReceiver(process_->address);
  run_->store->SimulatePowerLoss();
  for (auto& [call_id, on_crash] : run_->crash_callbacks) on_crash();
  run_.reset();
}

void Host::CrashNode() {
  if (IsRunning()) StopRun();
  process_.reset();
}

void Host::DestroyNode() {
  CrashNode();
  disk.DiscardStore();
  is_retired_ = true;
}

void Host::PauseNode(Duration duration) {
  if (!IsRunning()) return;
  for (SimLoop& loop : run_->loops) loop.PauseCallbacks(duration);
}

void Host::SetClockOffset(Duration offset) {
  clock_offset_ = offset;
  if (!IsRunning()) return;
  for (SimLoop& loop : run_->loops) loop.SetWallClockOffset(offset);
}

void Host::SpawnCall(size_t loop_index, CallLimits limits, const CallBody& body,
                     Callback on_crash) {
  const uint64_t call_id = ++run_->last_call_id;
  run_->crash_callbacks[call_id] = std::move(on_crash);
  const auto run_call = [](SimRun& run, size_t loop_index, uint64_t call_id, CallLimits limits,
                           CallBody body) -> Task<> {
    Loop& loop = run.loops[loop_index];
    std::stop_source cancellation;
    Timer cancel_timer;
    if (limits.cancel_after) {
      loop.StartTimer(cancel_timer, loop.GetTime() + *limits.cancel_after,
                      [&] { cancellation.request_stop(); });
    }
    co_await body(loop_index, {loop.GetTime() + limits.timeout, &cancellation});
    run.crash_callbacks.erase(call_id);
  };
  run_->loops[loop_index].Post(
      [=, this] { run_->tasks.Spawn(run_call(*run_, loop_index, call_id, limits, body)); });
}

void Host::ExecuteOperation(ItemOperation operation, CallLimits limits, const ItemCallback& done) {
  RunCall<ItemResult>(
      scheduler_.DrawBelow(loop_count_), limits, done,
      [this, operation = std::move(operation)](size_t loop_index,
                                               RequestContext context) -> Task<Result<ItemResult>> {
        service::Session session = run_->OpenSession(loop_index, context);
        const membership::RingPtr ring = GetRing();
        std::string version;
        co_return co_await session.ExecuteOperation(MakeRequest(operation, ring, version));
      });
}

void Host::ExecuteStream(std::vector<ItemOperation> operations,
                         OperationStream::OverloadPolicy policy, CallLimits limits,
                         const std::function<void(size_t, Result<ItemResult>)>& done) {
  const auto pending =
      std::make_shared<std::set<size_t>>(std::from_range, std::views::iota(0UZ, operations.size()));
  const auto complete = [this, pending, done](size_t index, const Result<ItemResult>& result) {
    GYRE_CHECK(pending->erase(index) == 1);
    scheduler_.ScheduleAfter(1us, [=] { done(index, result); });
  };
  const auto fail_pending = [=](bool may_have_applied) {
    while (!pending->empty())
      complete(
          *pending->begin(),
          replication::MakeError(absl::UnavailableError("the stream has ended"), may_have_applied));
  };
  if (!IsRunning()) return fail_pending(false);

  const auto body = [=, this, operations = std::move(operations)](
                        size_t loop_index, RequestContext context) -> Task<> {
    service::Session session = run_->OpenSession(loop_index, context);
    OperationStream stream(session, policy, [&](uint64_t index, auto /*kind*/, auto& result) {
      complete(index, result);
    });
    const membership::RingPtr ring = GetRing();
    std::string version;
    for (size_t index = 0; index < operations.size(); ++index) {
      service::OperationRequest request = MakeRequest(operations[index], ring, version);
      if (!stream.TryStartOperation(index, request))
        co_await stream.WaitAndStartOperation(index, request, /*unread_bytes=*/0);
    }
    while (!stream.IsIdle()) co_await stream.WaitForProgress();
    fail_pending(false);
  };
  SpawnCall(scheduler_.DrawBelow(loop_count_), limits, body, [=] { fail_pending(true); });
}

void Host::ExecuteTransaction(
    replication::Transaction transaction, CallLimits limits,
    const std::function<void(Result<replication::TransactionResult>)>& done) {
  const auto call = [this, transaction = std::move(transaction)](
                        size_t loop_index,
                        RequestContext context) -> Task<Result<replication::TransactionResult>> {
    service::Session session = run_->OpenSession(loop_index, context);
    const membership::RingPtr ring = GetRing();
    std::deque<std::string> versions;
    service::TransactionRequest request{.request_id = transaction.request.id};
    for (const replication::Condition& condition : transaction.conditions) {
      request.conditions.push_back({.key = storage::ExtractPartitionKey(condition.key),
                                    .sort_key = storage::ExtractSortKey(condition.key),
                                    .test = condition.test,
                                    .bytes = condition.value,
                                    .number = condition.number});
    }
    for (const bool succeeded : {true, false}) {
      for (const ItemOperation& operation : transaction.GetBranch(succeeded))
        (succeeded ? request.operations : request.else_operations)
            .push_back(MakeRequest(operation, ring, versions.emplace_back()));
    }
    co_return co_await session.ExecuteTransaction(std::move(request));
  };
  RunCall<replication::TransactionResult>(scheduler_.DrawBelow(loop_count_), limits, done, call);
}

void Host::ReadPage(service::PageRequest request, CallLimits limits,
                    const std::function<void(Result<service::Page>)>& done) {
  RunCall<service::Page>(
      scheduler_.DrawBelow(loop_count_), limits, done,
      [this, request = std::move(request)](size_t loop_index,
                                           RequestContext context) -> Task<Result<service::Page>> {
        service::Session session = run_->OpenSession(loop_index, context);
        co_return co_await session.ReadPage(request);
      });
}

void Host::ProposeChange(node::ClusterAdmin::StateMutation mutation,
                         std::vector<membership::NodeId> excluded_nodes,
                         const std::function<void(absl::Status)>& done) {
  RunCall<void>(
      0, {}, [done](const Result<void>& result) { done(GetStatus(result)); },
      [this, mutation = std::move(mutation), excluded_nodes = std::move(excluded_nodes)](
          size_t, RequestContext context) -> Task<Result<void>> {
        if (GetRing() == nullptr)
          co_return replication::MakeError(
              absl::FailedPreconditionError(service::kNoClusterMessage));
        node::ClusterAdmin admin = GetNode().OpenAdmin(context);
        const absl::Status status = co_await admin.ProposeChange(mutation, excluded_nodes);
        co_return status.ok() ? Result<void>() : replication::MakeError(status);
      });
}

}  // namespace gyre::sim
