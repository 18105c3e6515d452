#pragma once

#include <atomic>

#include "src/node/shard.h"
#include "src/security/access.h"
#include "src/service/admission/admission_controller.h"

namespace gyre::service {

// The maximum time that a node spends on one operation.
inline constexpr Duration kOperationTimeout = 5s;

inline constexpr char kNoClusterMessage[] =
    "this node is not in a cluster yet; run `gyre init`, or start it with --join";

struct ServiceOptions {
  size_t window_bytes;  // The memory limit of one batch or stream.
  Duration operation_timeout = kOperationTimeout;
};

// The state shared by all sessions on one loop.
class ShardService {
 public:
  ShardService(node::Shard& shard, MemoryBudget& memory_budget, ServiceOptions options)
      : shard_(shard),
        admission_(memory_budget),
        scheduler_(shard.GetLoop(), shard.GetLoadLimit()),
        options_(options) {}

  Loop& GetLoop() { return shard_.GetLoop(); }
  node::RequestMetrics& GetMetrics() { return shard_.GetMetrics(); }
  AdmissionController& GetAdmissionController() { return admission_; }
  const AdmissionController& GetAdmissionController() const { return admission_; }

  FairScheduler& GetScheduler() { return scheduler_; }
  const ServiceOptions& GetOptions() const { return options_; }

  absl::Status Authorize(const security::Principal& principal,
                         const security::RequiredPermission& permission) const {
    return principal.CheckPermission(permission,
                                     shard_.HasRing() ? &GetRing().GetState() : nullptr);
  }
  // Checks that `principal` has `permission` and that this node can serve requests. After an OK
  // status, GetRing and GetCoordinator may be called.
  absl::Status CheckPreconditions(const security::Principal& principal,
                                  const security::RequiredPermission& permission) const {
    if (absl::Status status = Authorize(principal, permission); !status.ok()) return status;
    if (is_draining_) return MakeStoppingError();
    // Not FAILED_PRECONDITION, which a client interprets as an increment of a non-integer value.
    return shard_.HasRing() ? absl::OkStatus() : absl::UnavailableError(kNoClusterMessage);
  }
  const membership::Ring& GetRing() const { return *shard_.GetQuorumClient().GetRing(); }
  uint32_t GetProtocol() const { return shard_.HasRing() ? GetRing().GetProtocol() : 1; }
  replication::Coordinator& GetCoordinator() { return shard_.GetCoordinator(); }

  // The result of NodeStatusProvider::CanServe, for probes. These two are thread-safe.
  void SetReady(bool is_ready) { is_ready_ = is_ready; }
  bool IsReady() const { return is_ready_; }

  void BeginDrain() { is_draining_ = true; }
  bool IsDraining() const { return is_draining_; }

  static absl::Status MakeStoppingError() {
    return absl::UnavailableError("this node is stopping");
  }

 private:
  node::Shard& shard_;
  AdmissionController admission_;
  FairScheduler scheduler_;
  const ServiceOptions options_;
  std::atomic<bool> is_ready_ = false;
  bool is_draining_ = false;
};

}  // namespace gyre::service
