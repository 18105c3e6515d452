#include "src/service/admission/admission_controller.h"

namespace gyre::service {
namespace {

constexpr Duration kQueueDelayMax = 500ms;
// Operations count as slow once their latency reaches the maximum queue delay divided by this.
constexpr int kSlowThresholdDivisor = 5;

}  // namespace

AdmissionController::AdmissionPermit::AdmissionPermit(AdmissionController& admission,
                                                      ClientUsage& client_usage,
                                                      ResourceEstimate estimate, Time now)
    : admission_(admission),
      client_usage_(client_usage),
      kind_(estimate.kind),
      start_time_(now),
      reservation_(admission, &client_usage, ThroughputEstimator::ComputeCost(estimate.bytes)) {
  ++admission_.in_flight_count_;
  if (client_usage_.in_flight_count++ == 0 && client_usage_.tenant->second.busy_client_count++ == 0)
    ++admission_.busy_tenant_count_;
  admission_.throughput_estimators_[kind_].AddPendingCost(reservation_.GetBytes(), now);
  client_usage_.in_flight_cost[kind_] += reservation_.GetBytes();
}

AdmissionController::AdmissionPermit::~AdmissionPermit() {
  --admission_.in_flight_count_;
  if (--client_usage_.in_flight_count == 0 && --client_usage_.tenant->second.busy_client_count == 0)
    --admission_.busy_tenant_count_;
  admission_.throughput_estimators_[kind_].RemovePendingCost(reservation_.GetBytes());
  client_usage_.in_flight_cost[kind_] -= reservation_.GetBytes();
}

void AdmissionController::AdmissionPermit::RecordSuccess(Time now) {
  admission_.throughput_estimators_[kind_].RecordSuccess(reservation_.GetBytes(), now);
  admission_.latency_ewma_[kind_] += (now - start_time_ - admission_.latency_ewma_[kind_]) / 16;
}

AdmissionController::ClientUsage::ClientUsage(AdmissionController& admission,
                                              const std::string& tenant_name)
    : admission(admission), tenant(admission.tenants_.try_emplace(tenant_name).first) {
  ++tenant->second.client_count;
}

AdmissionController::ClientUsage::~ClientUsage() {
  if (--tenant->second.client_count == 0) admission.tenants_.erase(tenant);
}

bool AdmissionController::HasCapacity(const ClientUsage& client_usage, ResourceEstimate estimate,
                                      Time now, Time deadline) const {
  if (!HasMemory(client_usage, estimate.bytes)) return false;

  const ThroughputEstimator& throughput = throughput_estimators_[estimate.kind];
  const Duration delay_max = std::clamp((deadline - now) / 2, 0us, kQueueDelayMax);
  // Uses the latency of successful operations, so that operations blocked on a range without a
  // majority do not cause others to be rejected.
  if (std::max(latency_ewma_[estimate.kind], throughput.GetStallDuration(now)) <
      delay_max / kSlowThresholdDivisor)
    return true;
  const size_t cost_max = throughput.EstimateCapacity(delay_max, now);
  return throughput.GetPendingCost() < cost_max ||
         client_usage.in_flight_cost[estimate.kind] *
                 client_usage.tenant->second.busy_client_count * busy_tenant_count_ <
             cost_max;
}

}  // namespace gyre::service
