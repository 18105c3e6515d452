#pragma once

#include "src/messaging/peer_clocks.h"
#include "src/messaging/retention_floor.h"
#include "src/node/cluster/cluster_view.h"

namespace gyre::node {

// Raises the retention floor as the cluster's time passes, and saves it on request. Requires a
// ring. Confined to the first loop.
class RetentionMonitor {
 public:
  RetentionMonitor(ClusterView& cluster, const messaging::PeerClocks& peer_clocks,
                   messaging::RetentionFloor& floor, Duration retention);

  // Makes the current floor durable.
  Task<absl::Status> SaveFloor() { return save_semaphore_.RunWithPermit(WriteFloor()); }

 private:
  Task<> RunMonitorLoop();
  Task<absl::Status> WriteFloor();

  ClusterView& cluster_;
  const messaging::PeerClocks& peer_clocks_;
  messaging::RetentionFloor& floor_;
  const Duration retention_;
  AsyncSemaphore save_semaphore_;
  TaskScope tasks_;
};

}  // namespace gyre::node
