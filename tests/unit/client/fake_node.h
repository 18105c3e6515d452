#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>

#include "gyre/v1/admin.grpc.pb.h"
#include "gyre/v1/kv.grpc.pb.h"
#include "src/api/limits.h"
#include "src/client/client.h"

namespace gyre::client {

enum class FakeAction {
  kApply,
  kReject,
  kFailWithUnknownOutcome,
  kIgnore,
  kBreakStream,
  kDrainStream
};

// Records the values that it applies, and responds to every get with the latest one.
class FakeNode final : public v1::KeyValue::Service {
 public:
  // Chooses the action for each operation, given its 0-based arrival index.
  using ActionScript = std::function<FakeAction(int)>;

  explicit FakeNode(ActionScript script = [](int) { return FakeAction::kApply; })
      : script_(std::move(script)) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    server_ = builder.RegisterService(this).RegisterService(&admin_).BuildAndStart();
  }
  explicit FakeNode(FakeAction action) : FakeNode([action](int) { return action; }) {}
  ~FakeNode() override { Stop(); }

  void Stop() {
    SetSuspended(false);
    server_->Shutdown(std::chrono::system_clock::now());
  }

  // A suspended node accepts requests, and processes them only after it is resumed.
  void SetSuspended(bool is_suspended = true) {
    is_suspended_ = is_suspended;
    is_suspended_.notify_all();
  }

  // Serves a ring in which the replicas of every range are the first `replica_count_max` of
  // `addresses`, in order.
  void SetRing(const std::vector<std::string>& addresses, uint64_t epoch = 1,
               const std::string& node_id_prefix = "", size_t replica_count_max = SIZE_MAX) {
    v1::GetRingResponse ring;
    ring.set_epoch(epoch);
    ring.set_ranges(16);
    ring.set_copies(std::min(addresses.size(), replica_count_max));
    for (const std::string& address : addresses) {
      v1::Node& node = *ring.add_nodes();
      node.set_id(node_id_prefix + address);
      node.set_address(address);
    }
    for (size_t i = 0; i < size_t{16} * ring.copies(); ++i) ring.add_replicas(i % ring.copies());
    const std::lock_guard lock(admin_.mutex);
    admin_.ring = ring;
  }

  // Makes the node respond to each ProbeRequest with `probe_code`, and each probe get with
  // `get_code`.
  void SetProbeCodes(grpc::StatusCode probe_code, grpc::StatusCode get_code) {
    const std::lock_guard lock(mutex_);
    probe_code_ = probe_code;
    probe_get_code_ = get_code;
  }
  // Counts both ProbeRequests and probe gets.
  int GetProbeCount() const { return probe_count_; }

  // By default, the node behaves like one that predates request ids.
  void SetProtocol(uint32_t protocol) { protocol_ = protocol; }
  // Returns the id of each increment and put with `if_absent` that has arrived.
  std::vector<std::string> GetRequestIds() {
    const std::lock_guard lock(mutex_);
    return request_ids_;
  }

  int GetRingRequestCount() const { return admin_.ring_request_count; }

  std::string GetAddress() const { return "127.0.0.1:" + std::to_string(port_); }
  // The port is also the result of every increment, which identifies the node that served it.
  int GetPort() const { return port_; }
  int GetOperationCount() const { return operation_count_; }
  std::vector<std::string> GetAppliedValues() {
    const std::lock_guard lock(mutex_);
    return applied_values_;
  }

  grpc::Status Pipeline(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::PipelineResponse, v1::PipelineRequest>* stream) override {
    for (v1::PipelineRequest request; stream->Read(&request);) {
      is_suspended_.wait(true);
      for (const v1::Operation& operation : request.operations()) {
        const bool is_probe = operation.id() == 0;
        const FakeAction action = is_probe ? FakeAction::kApply : script_(operation_count_++);
        if (operation.has_increment() || operation.put().if_absent()) {
          const std::lock_guard lock(mutex_);
          request_ids_.push_back(operation.increment().request_id() + operation.put().request_id());
        }
        if (action == FakeAction::kIgnore) continue;
        if (action == FakeAction::kDrainStream) {
          context->AddTrailingMetadata(kOutcomeTrailer, kNotApplied);
        }
        if (action >= FakeAction::kBreakStream) return {grpc::UNAVAILABLE, "gone"};
        v1::PipelineResponse response;
        response.set_protocol(protocol_);
        BuildResult(operation, action, *response.add_results());
        stream->Write(response);
      }
    }
    return grpc::Status::OK;
  }

  // Every item has the number of applied values as its version and its value. Any action but kApply
  // stands for another client's write, just before the transaction.
  grpc::Status Transact(grpc::ServerContext* /*context*/, const v1::TransactRequest* request,
                        v1::TransactResponse* response) override {
    const FakeAction action = script_(operation_count_++);
    const std::lock_guard lock(mutex_);
    if (action != FakeAction::kApply) applied_values_.emplace_back("other");
    const std::string version = std::to_string(applied_values_.size());
    response->set_succeeded(std::ranges::all_of(
        request->conditions(),
        [&](const v1::Condition& condition) { return condition.version() == version; }));
    for (const v1::Operation& operation :
         response->succeeded() ? request->operations() : request->else_operations()) {
      if (operation.has_put()) applied_values_.push_back(operation.put().value());
      v1::GetResponse& item = *response->add_results()->mutable_get();
      item.set_version(version);
      item.set_value(version);
    }
    return grpc::Status::OK;
  }

  grpc::Status Scan(grpc::ServerContext* /*context*/, const v1::ScanRequest* /*request*/,
                    v1::ScanResponse* response) override {
    is_suspended_.wait(true);
    response->set_cursor(GetAddress());
    return grpc::Status::OK;
  }

 private:
  struct FakeAdminService final : v1::Admin::Service {
    grpc::Status GetRing(grpc::ServerContext* /*context*/, const v1::GetRingRequest* /*request*/,
                         v1::GetRingResponse* response) override {
      const std::lock_guard lock(mutex);
      *response = ring;
      ++ring_request_count;
      return grpc::Status::OK;
    }

    std::mutex mutex;
    v1::GetRingResponse ring;
    std::atomic<int> ring_request_count = 0;
  };

  void BuildResult(const v1::Operation& operation, FakeAction action, v1::Result& result) {
    const std::lock_guard lock(mutex_);
    result.set_id(operation.id());
    if (operation.has_probe() || (operation.id() == 0 && operation.has_get())) {
      ++probe_count_;
      const grpc::StatusCode code = operation.has_probe() ? probe_code_ : probe_get_code_;
      if (code != grpc::OK) result.mutable_error()->set_code(code);
    } else if (action != FakeAction::kApply) {
      result.mutable_error()->set_code(grpc::UNAVAILABLE);
      result.mutable_error()->set_not_applied(action == FakeAction::kReject);
    } else if (operation.put().if_absent() && !operation.put().request_id().empty()) {
      // The item exists, and is too large for the outcome of a repeated request.
      const bool is_repeat = std::ranges::count(request_ids_, operation.put().request_id()) > 1;
      result.mutable_put()->mutable_current()->set_omitted(is_repeat);
      if (!is_repeat) result.mutable_put()->mutable_current()->set_value("large");
    } else if (operation.has_put()) {
      applied_values_.push_back(operation.put().value());
      result.mutable_put()->set_version("v");
    } else if (operation.has_increment()) {
      result.mutable_increment()->set_value(port_);
    } else if (operation.has_get()) {
      result.mutable_get()->set_found(!applied_values_.empty());
      if (!applied_values_.empty()) result.mutable_get()->set_value(applied_values_.back());
    } else {
      result.mutable_delete_();
    }
  }

  ActionScript script_;
  FakeAdminService admin_;
  std::atomic<bool> is_suspended_ = false;
  std::atomic<int> operation_count_ = 0;
  std::atomic<int> probe_count_ = 0;
  std::atomic<uint32_t> protocol_ = 0;
  std::mutex mutex_;
  std::vector<std::string> request_ids_;
  std::vector<std::string> applied_values_;
  grpc::StatusCode probe_code_ = grpc::OK;
  grpc::StatusCode probe_get_code_ = grpc::OK;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

// The default `avoid_after` is long enough that a loaded machine cannot trigger a failover.
inline std::unique_ptr<Client> MakeClient(std::initializer_list<const FakeNode*> nodes,
                                          Options options = {
                                              .avoid_after = std::chrono::minutes(1)}) {
  options.addresses.clear();
  for (const FakeNode* node : nodes) options.addresses.push_back(node->GetAddress());
  return *Client::Create(std::move(options));
}

}  // namespace gyre::client
