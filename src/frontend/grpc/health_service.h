#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "grpc/health/v1/health.pb.h"
#include "src/frontend/grpc/server_call.h"

namespace gyre::frontend {

// gRPC's standard health service, which requires no credentials, and has limits of its own in place
// of admission control. Thread-safe.
class HealthService {
 public:
  static constexpr std::string_view kCheckPath = "/grpc.health.v1.Health/Check";
  static constexpr std::string_view kWatchPath = "/grpc.health.v1.Health/Watch";

  void SetServing(bool is_serving) { is_serving_ = is_serving; }

  Task<absl::Status> HandleCheck(ServerCall& call);
  Task<absl::Status> HandleWatch(ServerCall& call);

 private:
  using Response = grpc::health::v1::HealthCheckResponse;

  Task<absl::StatusOr<std::string>> ReadServiceName(ServerCall& call);
  Response::ServingStatus GetServingStatus(const std::string& service) const;

  std::atomic<int> reader_count_ = 0;
  std::atomic<int> watcher_count_ = 0;
  std::atomic<bool> is_serving_ = false;
};

}  // namespace gyre::frontend
