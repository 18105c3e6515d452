#pragma once

#include <vector>

#include "src/replication/options.h"
#include "src/replication/replica/local_store.h"
#include "src/replication/ring_view.h"

namespace gyre::replication {

// Deletes the local result rows whose request ids are below the retention floor. Each replica does
// so independently, without tombstones. Confined to the first event loop.
class ResultRowCollector {
 public:
  ResultRowCollector(RingView& view, LocalStore& store, const ReplicationOptions& options);

 private:
  Task<> RunCollectionLoop();
  Task<> DeleteExpiredRows(std::vector<RangeId> ranges);

  RingView& view_;
  LocalStore& store_;
  const ReplicationOptions& options_;
  TaskScope tasks_;
};

}  // namespace gyre::replication
