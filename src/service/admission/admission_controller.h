#pragma once

#include <array>
#include <map>
#include <string>

#include "runtime/loop.h"
#include "runtime/throughput_estimator.h"
#include "src/service/admission/fair_scheduler.h"
#include "src/service/admission/memory_budget.h"
#include "src/service/admission/size_estimator.h"

namespace gyre::service {

// Admission control for one loop: tracks the memory and the queued work of each client, and decides
// whether to accept more. A client is a connection, and a tenant is the clients of one token or
// certificate. The heaviest clients and tenants are rejected first:
//
//  - Memory: a client may reserve at most as much memory as remains free, and a small amount even
//    if none does. Among several tenants, the rest of a client's tenant counts half.
//  - Time: while operations are slow, the loop accepts only the work that it can finish in 500 ms.
//    A client with less than an equal share of its tenant's equal share is still admitted.
class AdmissionController {
  struct TenantUsage {
    size_t client_count = 0;
    size_t busy_client_count = 0;  // Those with operations in flight.
    size_t bytes = 0;
    FairScheduler::Group group;
  };
  using TenantMap = std::map<std::string, TenantUsage>;

 public:
  // Reads and writes are tracked separately, so that a slow disk does not cause cached reads to be
  // rejected, and fast reads do not admit more writes.
  enum AccessKind { kRead, kWrite, kAccessKindCount };
  struct ResourceEstimate {
    AccessKind kind;
    size_t bytes;
  };

  // Must outlive its reservations and permits.
  struct ClientUsage {
    ClientUsage(AdmissionController& admission, const std::string& tenant_name);
    ~ClientUsage();

    AdmissionController& admission;
    const TenantMap::iterator tenant;
    FairScheduler::Flow flow{tenant->second.group};
    size_t in_flight_count = 0;
    size_t bytes = 0;
    std::array<size_t, kAccessKindCount> in_flight_cost{};
    SizeEstimator value_size_estimator{0};
    SizeEstimator page_size_estimator{size_t{16} << 10};
  };

  // Counts memory against the budget until it is destroyed.
  class MemoryReservation {
   public:
    // If `client_usage` is null, the memory is not attributed to any client.
    MemoryReservation(AdmissionController& admission, ClientUsage* client_usage, size_t bytes)
        : admission_(admission), client_usage_(client_usage) {
      SetBytes(bytes);
    }
    MemoryReservation(const MemoryReservation&) = delete;
    ~MemoryReservation() { SetBytes(0); }

    size_t GetBytes() const { return bytes_; }
    void SetBytes(size_t bytes) {
      const size_t delta = bytes - std::exchange(bytes_, bytes);
      if (client_usage_ != nullptr) {
        admission_.guaranteed_bytes_ -= std::min(client_usage_->bytes, kGuaranteedBytes);
        client_usage_->bytes += delta;
        client_usage_->tenant->second.bytes += delta;
        admission_.guaranteed_bytes_ += std::min(client_usage_->bytes, kGuaranteedBytes);
      }
      admission_.memory_usage_.SetBytes(admission_.reserved_bytes_ += delta);
    }

   private:
    AdmissionController& admission_;
    ClientUsage* const client_usage_;
    size_t bytes_ = 0;
  };

  // Accounts for one in-flight operation until it is destroyed.
  class AdmissionPermit {
   public:
    AdmissionPermit(AdmissionController& admission, ClientUsage& client_usage,
                    ResourceEstimate estimate, Time now);
    ~AdmissionPermit();
    void RecordSuccess(Time now);
    Time GetStartTime() const { return start_time_; }

   private:
    AdmissionController& admission_;
    ClientUsage& client_usage_;
    const AccessKind kind_;
    const Time start_time_;
    const MemoryReservation reservation_;
  };

  explicit AdmissionController(MemoryBudget& memory_budget) : memory_usage_(memory_budget) {}

  // Whether the client may reserve `bytes` more although the budget may be exhausted.
  bool IsWithinGuarantee(const ClientUsage& client_usage, size_t bytes) const {
    return client_usage.bytes + bytes <= kGuaranteedBytes &&
           guaranteed_bytes_ < kGuaranteedTotalBytesMax;
  }
  bool HasMemory(const ClientUsage& client_usage, size_t bytes) const {
    const size_t cost = ThroughputEstimator::ComputeCost(bytes);
    const size_t used_bytes = tenants_.size() > 1
                                  ? (client_usage.bytes + client_usage.tenant->second.bytes) / 2
                                  : client_usage.bytes;
    return used_bytes + 2 * cost <= memory_usage_.GetFreeBytes() ||
           IsWithinGuarantee(client_usage, cost);
  }
  // Checks both the memory and the time limit. A near `deadline` lowers the time limit, or else all
  // admitted operations would finish too late.
  bool HasCapacity(const ClientUsage& client_usage, ResourceEstimate estimate, Time now,
                   Time deadline) const;
  size_t GetFreeBytes() const { return memory_usage_.GetFreeBytes(); }
  bool IsOverHalfFull(size_t ignored_bytes = 0) const {
    return memory_usage_.GetFreeBytes() + ignored_bytes < memory_usage_.GetBytesMax() / 2;
  }

  void RecordRejection(Time now) { memory_usage_.RecordRejection(now); }
  // Returns whether over half of the budget is in use and a request was rejected in the last 4 s.
  bool IsUnderMemoryPressure(Time now) const {
    return IsOverHalfFull() && now - memory_usage_.GetLastRejectionTime() < 4s;
  }

  size_t GetInFlightCount() const { return in_flight_count_; }
  size_t GetReservedBytes() const { return reserved_bytes_; }

 private:
  static constexpr size_t kGuaranteedBytes = size_t{32} << 10;
  static constexpr size_t kGuaranteedTotalBytesMax = size_t{4} << 20;

  MemoryBudget::ShardUsage memory_usage_;
  size_t guaranteed_bytes_ = 0;  // The sum of each client's first kGuaranteedBytes.
  size_t reserved_bytes_ = 0;
  size_t in_flight_count_ = 0;
  std::array<ThroughputEstimator, kAccessKindCount> throughput_estimators_;
  std::array<Duration, kAccessKindCount> latency_ewma_{};  // Of successful operations only.
  TenantMap tenants_;
  size_t busy_tenant_count_ = 0;
};

}  // namespace gyre::service
