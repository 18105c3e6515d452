#include "src/node/cluster/retention_monitor.h"

#include <algorithm>
#include <deque>

namespace gyre::node {
namespace {

constexpr int kSamplesPerRetention = 10;

}  // namespace

RetentionMonitor::RetentionMonitor(ClusterView& cluster, const messaging::PeerClocks& peer_clocks,
                                   messaging::RetentionFloor& floor, Duration retention)
    : cluster_(cluster),
      peer_clocks_(peer_clocks),
      floor_(floor),
      retention_(retention),
      save_semaphore_(cluster.GetLoop(), 1) {
  tasks_.Spawn(RunMonitorLoop());
}

// The floor cannot be lowered again, so it follows the clocks only if they have agreed on it for
// the whole retention time.
Task<> RetentionMonitor::RunMonitorLoop() {
  Loop& loop = cluster_.GetLoop();
  std::deque<messaging::ClockOffset> offsets;
  while (true) {
    co_await Sleep(loop, retention_ / kSamplesPerRetention);
    const membership::Ring& ring = *cluster_.GetRing();
    const bool lacks_second_clock =
        ring.GetCurrentLayout().GetNodeIds().size() > 1 && peer_clocks_.GetOffsets().empty();
    if (!ring.HasRequestLogs() || lacks_second_clock) continue;
    offsets.push_back(
        messaging::ComputeClockOffset(peer_clocks_.EstimateClusterMicros(loop), loop));
    if (offsets.size() <= kSamplesPerRetention) continue;
    floor_.RaiseTo(
        std::max(loop.GetTime() + std::ranges::min(offsets) - retention_, Duration(0)).count());
    offsets.pop_front();
  }
}

Task<absl::Status> RetentionMonitor::WriteFloor() {
  pb::RetentionState state;
  state.set_floor_micros(floor_.GetMicros());
  if (state.floor_micros() == floor_.GetSavedMicros()) co_return absl::OkStatus();
  const absl::Status status =
      co_await cluster_.SaveMetadataFile(kRetentionFileName, state.SerializeAsString());
  if (status.ok()) floor_.RecordSave(state.floor_micros());
  co_return status;
}

}  // namespace gyre::node
