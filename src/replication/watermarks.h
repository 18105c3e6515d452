#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "membership/ring/layout.h"
#include "storage/store.h"

namespace gyre::replication {

// The watermarks of one range, as hybrid logical clock (HLC) values. Only the Replica that owns the
// range advances them, when a request enters its write queue; any thread may read them. They never
// decrease, even when the range's data is deleted.
struct RangeWatermarks {
  // New writes with an HLC at or below this are rejected.
  std::atomic<uint64_t> low_watermark = 0;
  // If two replicas' records of an item are both at or below this, the replicas have the same live
  // record, or neither has one.
  std::atomic<uint64_t> repaired_watermark = 0;
  // No local record or promise has a higher HLC.
  std::atomic<uint64_t> high_watermark = 0;
  // Set by LocalStore when the range changes on disk, and cleared by RangeStatsCollector.
  std::atomic<bool> stats_dirty = true;
  // Set by LocalStore when the range may have gained result rows, and cleared by
  // ResultRowCollector.
  std::atomic<bool> may_have_result_rows = true;
};

using WatermarkTable = std::vector<RangeWatermarks>;

// Fills `watermarks` from `store`. Blocks on disk I/O.
absl::Status LoadWatermarks(storage::StoreReader& store, WatermarkTable& watermarks);
void SaveWatermarks(membership::RangeId range, const RangeWatermarks& watermarks,
                    storage::WriteBatch& batch);

// Raises `watermark` to at least `hlc`. Safe only with a single writer thread.
inline void AdvanceWatermark(std::atomic<uint64_t>& watermark, uint64_t hlc) {
  if (hlc > watermark.load(std::memory_order_relaxed))
    watermark.store(hlc, std::memory_order_release);
}

}  // namespace gyre::replication
