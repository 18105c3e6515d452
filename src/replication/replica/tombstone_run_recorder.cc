#include "src/replication/replica/tombstone_run_recorder.h"

#include <utility>

namespace gyre::replication {

// An expensive gap is a run of its own, since a run without tombstones survives writes.
void TombstoneRunRecorder::AdvanceOverDeletedEntries(size_t skipped_count, const auto& move) {
  const bool is_expensive = skipped_count >= run_cost_min_;
  if (is_expensive) FinishRun(/*should_always_cache=*/run_.tombstone_count > 0);
  move();
  run_.skipped_count += skipped_count;
  if (is_expensive) FinishRun();
}

void TombstoneRunRecorder::RecordTombstone(std::string_view key, size_t skipped_count,
                                           uint64_t hash) {
  AdvanceOverDeletedEntries(skipped_count, [&] { MoveToKey(key, /*is_after=*/false); });
  MoveToKey(key, /*is_after=*/true);
  ++run_.tombstone_count;
  run_.keyspace = storage::ExtractKeyspaceId(key);
  run_.digest += hash;
  if (run_.GetCost() >= kCostMaxToMinRatio * run_cost_min_) FinishRun();
}

void TombstoneRunRecorder::RecordNonTombstone(std::string_view key, size_t skipped_count) {
  if (run_.GetCost() + skipped_count > 0) {
    AdvanceOverDeletedEntries(skipped_count, [&] { MoveToKey(key, /*is_after=*/false); });
    FinishRun();
  }
  MoveToKey(key, /*is_after=*/true);
  run_start_ = position_;
}

void TombstoneRunRecorder::RecordEnd(const std::string& boundary, size_t skipped_count,
                                     bool is_before_cached_run) {
  AdvanceOverDeletedEntries(skipped_count, [&] { position_ = boundary; });
  FinishRun(is_before_cached_run);
}

void TombstoneRunRecorder::MoveToKey(std::string_view key, bool is_after) {
  position_ = key;
  if (is_after != direction_.reverse) position_.push_back('\0');
}

void TombstoneRunRecorder::FinishRun(bool should_always_cache) {
  TombstoneRun run = std::exchange(run_, {});
  if (should_always_cache || run.GetCost() >= run_cost_min_) {
    direction_.SetNearBoundary(run.key_range, run_start_);
    direction_.SetFarBoundary(run.key_range, position_);
    cache_.AddRun(std::move(run));
  }
  run_start_ = position_;
}

}  // namespace gyre::replication
