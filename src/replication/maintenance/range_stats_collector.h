#pragma once

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "runtime/synchronization.h"
#include "runtime/task.h"
#include "src/replication/options.h"
#include "src/replication/replica/local_store.h"
#include "src/replication/replica/range_iterator.h"
#include "src/replication/ring_view.h"

namespace gyre::replication {

// Maintains per-range statistics of the local store. A blind write cannot know whether it adds a
// key, so dirty ranges are rescanned in the background: throttled under client load, at full speed
// when idle. The statistics of fully repaired ranges persist across restarts.
class RangeStatsCollector {
 public:
  struct RangeStats {
    uint64_t key_count = 0;
    uint64_t tombstone_count = 0;
    uint64_t bytes = 0;
    uint64_t stored_bytes = 0;  // Of all records, in the unit of StoreReader::EstimateStoredBytes.
    uint64_t earliest_expiry_micros = UINT64_MAX;
    uint64_t max_hlc = 0;  // The highest HLC of a live record.
  };

  RangeStatsCollector(RingView& view, LocalStore& store, const ReplicationOptions& options);

  const RangeStats& GetRangeStats(RangeId range) const { return range_stats_[range]; }
  const RangeStats& GetTotalStats() const { return total_; }
  // Waits until the statistics reflect every write that was committed before the call.
  Task<> WaitUntilCurrent();
  // Returns the dropped keyspaces whose records were found since the last call.
  std::set<uint32_t> TakeDroppedKeyspaces() { return std::exchange(dropped_keyspaces_, {}); }

 private:
  // Determines whether a range's statistics can be saved.
  struct StatsVersion {
    // The cluster state version when the range was scanned. 0 during a ring change, or if this node
    // is not a replica of the range.
    uint64_t state_version = 0;
    uint64_t saved_watermark = 0;  // The repaired watermark at the last save.
  };

  Task<> RunStatsLoop();
  // Returns the dirty ranges in [first, end), and clears their `stats_dirty` flags.
  std::vector<RangeId> TakeDirtyRanges(RangeId first, RangeId end);
  Task<> LoadSavedStats();
  Task<> SaveRepairedRangeStats();
  void RecomputeTotal();
  // `range_stats` has one entry for each range of `iterator`.
  Task<> CountNextChunk(RangeIterator& iterator, std::vector<RangeStats>& range_stats);

  RingView& view_;
  LocalStore& store_;
  const ReplicationOptions& options_;
  std::vector<RangeStats> range_stats_;
  std::vector<StatsVersion> stats_versions_;
  RangeStats total_;
  std::set<uint32_t> dropped_keyspaces_;
  uint64_t started_pass_count_ = 0;
  uint64_t finished_pass_count_ = 0;
  AsyncConditionVariable pass_finished_{view_.GetLoop()};
  TaskScope tasks_;
};

}  // namespace gyre::replication
