#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/task.h"
#include "src/replication/coordinator/coordinator.h"
#include "storage/item_key.h"

namespace gyre::replication {

// Selects the items of a query or a scan.
struct ScanSpec {
  storage::KeyRange key_range;
  uint32_t keyspace = storage::kDefaultKeyspace;
  std::string key_prefix = {};
  bool reverse = false;  // Only if `key_range` lies within one ring range.
  ConsistencyLevel level = ConsistencyLevel::kQuorum;
  // A page ends once it has this many items or bytes.
  size_t items_max = SIZE_MAX;
  size_t bytes_max = size_t{1} << 20;
  bool is_keys_only = false;  // The returned records have empty values.
};

struct ScannedItem {
  std::string key;
  std::string record;
};

struct ScanResultPage {
  std::vector<ScannedItem> items;
  // The part of the key range that is not yet scanned. Independent of the node and the ring.
  storage::KeyRange remaining;
  size_t bytes = 0;  // The total size of `items`.
};

// Returns the first live items of `spec.key_range` in scan order, each as a get could have returned
// it during the call. A quorum scans each ring range, and an item on which the replicas differ is
// resolved by a separate read.
Task<absl::StatusOr<ScanResultPage>> ScanItems(Coordinator& coordinator, ScanSpec spec,
                                               RequestContext context);

}  // namespace gyre::replication
