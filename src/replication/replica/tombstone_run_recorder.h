#pragma once

#include <string>
#include <string_view>

#include "src/replication/replica/tombstone_run_cache.h"

namespace gyre::replication {

// The direction of a scan. A boundary is a position between keys, given as the first key above it.
struct ScanDirection {
  bool reverse = false;

  const std::string& GetNearBoundary(const storage::KeyRange& key_range) const {
    return reverse ? key_range.end : key_range.begin;
  }
  const std::string& GetFarBoundary(const storage::KeyRange& key_range) const {
    return reverse ? key_range.begin : key_range.end;
  }
  void SetNearBoundary(storage::KeyRange& key_range, std::string_view boundary) const {
    (reverse ? key_range.end : key_range.begin) = boundary;
  }
  void SetFarBoundary(storage::KeyRange& key_range, std::string_view boundary) const {
    (reverse ? key_range.begin : key_range.end) = boundary;
  }
};

// Finds the tombstone runs among the consecutive records that an iterator visits, and caches those
// whose cost is at least `run_cost_min`. Each `skipped_count` is that of the iterator's last move.
class TombstoneRunRecorder {
 public:
  static constexpr size_t kCostMaxToMinRatio = 8;

  TombstoneRunRecorder(const TombstoneRunCache::Reader& cache, ScanDirection direction,
                       size_t run_cost_min, const std::string& start)
      : cache_(cache),
        direction_(direction),
        run_cost_min_(run_cost_min),
        run_start_(start),
        position_(start) {}

  void RecordTombstone(std::string_view key, size_t skipped_count, uint64_t hash);
  // For any record that no run may contain.
  void RecordNonTombstone(std::string_view key, size_t skipped_count);
  // There is no record up to `boundary`. If a cached run follows, the last one is cached whatever
  // its cost, which saves later scans a seek.
  void RecordEnd(const std::string& boundary, size_t skipped_count, bool is_before_cached_run);

 private:
  // Moves to the boundary before or after `key`.
  void MoveToKey(std::string_view key, bool is_after);
  // Calls `move`, which advances `position_` over no record.
  void AdvanceOverDeletedEntries(size_t skipped_count, const auto& move);
  // Ends the current run at `position_`, and starts the next there.
  void FinishRun(bool should_always_cache = false);

  const TombstoneRunCache::Reader& cache_;
  const ScanDirection direction_;
  const size_t run_cost_min_;
  std::string run_start_;
  std::string position_;
  TombstoneRun run_;
};

}  // namespace gyre::replication
