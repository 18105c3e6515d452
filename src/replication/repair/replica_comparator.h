#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "src/replication/options.h"
#include "src/replication/repair/repair_client.h"
#include "src/replication/replica/local_store.h"

namespace gyre::replication {

// The parameters and the result of comparing one range between `nodes`.
struct RangeComparison {
  RangeId range = 0;
  uint64_t after_hlc = 0;  // Only HLCs above this are compared.
  membership::ReplicaSet nodes;

  // Set by CompareReplicas.
  absl::Status status = {};
  NodeId failed_node = 0;          // The node whose scan failed, or 0.
  bool has_recent_writes = false;  // Some node has a record or a promise above `after_hlc`.
};

// An item that may need repair. The scans that selected it are stale by the time it is visited, so
// the visitor must read each replica's current record.
struct RepairCandidate {
  std::string key;
  RangeComparison* comparison = nullptr;
  bool has_promise = false;
};

struct ComparisonSpec {
  uint64_t epoch = 0;
  uint64_t max_hlc = UINT64_MAX;                    // Only HLCs up to this are compared.
  std::optional<storage::KeyRange> key_range = {};  // If set, only these keys are compared.
  // Also visit items with a promise or a tombstone, even if all nodes have the same record.
  bool include_promises = false;
  bool include_tombstones = false;
  // If not null, scans are throttled under client load while `*is_urgent` is false.
  const bool* is_urgent = nullptr;
  // The throttling ends at this time.
  Time target_end_time = Time::max();
  RequestContext context = {};  // Its expiry fails the remaining comparisons.
  // Called for a bounded number of items concurrently. An error fails the item's RangeComparison.
  std::function<Task<absl::Status>(const RepairCandidate&)> visit;
};

// Compares replicas for anti-entropy, catch-up and restores. Confined to the first event loop.
class ReplicaComparator {
 public:
  ReplicaComparator(Loop& loop, RepairClient& repair_client, const LocalStore& store,
                    const ReplicationOptions& options)
      : loop_(loop), repair_client_(repair_client), store_(store), options_(options) {}

  // Calls `spec.visit` for each item whose records differ between the nodes of its range. Compares
  // range digests first, batched by node, and fetches item hashes only for the ranges that need it.
  // `comparisons` must be sorted by range. A node's failure fails only the comparisons that include
  // it.
  Task<> CompareReplicas(const ComparisonSpec& spec, std::span<RangeComparison> comparisons);

 private:
  class ComparisonRun;

  Loop& loop_;
  RepairClient& repair_client_;
  const LocalStore& store_;
  const ReplicationOptions& options_;
};

}  // namespace gyre::replication
