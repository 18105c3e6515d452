#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "membership/ring/ring.h"
#include "src/replication/replica/local_store.h"

namespace gyre::replication {

// A kScan request that has yet to be executed.
struct PendingScan {
  uint64_t id = 0;
  std::string request;
};

// Executes `scans` on the durable records and returns the encoded replies. Blocks on disk I/O.
std::string ExecuteLocalScans(LocalStore& store, const membership::Ring& ring,
                              size_t tombstone_run_cost_min, const std::vector<PendingScan>& scans);

}  // namespace gyre::replication
