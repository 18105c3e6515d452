#pragma once

#include <vector>

#include "src/replication/maintenance/range_stats_collector.h"

namespace gyre::replication {

// Returns the disk space of deleted, expired and overwritten data, which an LSM tree frees only
// when later writes happen to compact it. It compares the size of each slice of the ring in the
// store's files with the size of the records in it, and compacts the slices with enough garbage. So
// the bytes that it writes are proportional to those that it frees.
class SpaceReclaimer {
 public:
  SpaceReclaimer(Loop& loop, LocalStore& store, const ReplicationOptions& options,
                 RangeStatsCollector& stats_collector);

 private:
  Task<> RunReclaimLoop();
  // Returns whether it requested a compaction.
  Task<bool> CompactSlicesWithGarbage(uint64_t total_bytes, bool is_eager);
  // Returns EstimateStoredBytes of each of `slice_count` equal slices of the ring.
  Task<std::vector<uint64_t>> MeasureSlices(uint32_t slice_count);

  Loop& loop_;
  LocalStore& store_;
  const ReplicationOptions& options_;
  RangeStatsCollector& stats_collector_;
  TaskScope tasks_;
};

}  // namespace gyre::replication
