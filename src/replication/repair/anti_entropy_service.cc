#include "src/replication/repair/anti_entropy_service.h"

#include <algorithm>
#include <ranges>

#include "absl/algorithm/container.h"
#include "runtime/backoff.h"
#include "src/replication/intent.h"

namespace gyre::replication {
namespace {

using Opcode = ReplicaRequest::Opcode;
using membership::Ring;

constexpr Duration kRetryDelayMin = 500ms;
// A pass that purges this many tombstones indicates a stream of deletes.
constexpr uint64_t kHighPurgeCount = 1000;

// Derived from the wall clock, so that a restart does not reset the scrub to range 0.
RangeId ComputeScrubPosition(const RingView& view, const ReplicationOptions& options) {
  const uint64_t period = options.scrub_period.count();
  return static_cast<double>(view.GetLoop().GetWallTimeMicros() % period) / period *
         view.GetRing()->GetRangeCount();
}

bool HasAllReplicas(const Ring& ring, const RangeComparison& comparison) {
  return ring.IsStable() &&
         comparison.nodes.size() == ring.GetCurrentLayout().GetEffectiveReplicaCount();
}

}  // namespace

AntiEntropyService::AntiEntropyService(RingView& view, LocalStore& store,
                                       RepairClient& repair_client,
                                       const ReplicationOptions& options)
    : view_(view),
      store_(store),
      repair_client_(repair_client),
      options_(options),
      trigger_signal_(view.GetLoop()),
      scrub_position_(ComputeScrubPosition(view, options)) {
  tasks_.Spawn(RunRepairLoop());
}

void AntiEntropyService::TriggerRepair() {
  is_pass_requested_ = is_urgent_ = true;
  trigger_signal_.NotifyAll();
}

Task<> AntiEntropyService::RunRepairLoop() {
  Loop& loop = view_.GetLoop();
  const Duration gc_interval = options_.tombstone_gc_interval;
  // Any bound is safe. One that is `gc_interval` old avoids rejecting writes in flight.
  uint64_t next_gc_bound = repair_client_.GetClockTime();
  Time next_gc_time = loop.GetTime() + gc_interval;
  ExponentialBackoff backoff(2 * kRetryDelayMin, gc_interval);
  bool is_delete_rate_high = false;
  for (Duration retry_delay = kRetryDelayMin;;) {
    // A failed urgent pass stays urgent while `retry_delay` is below `gc_interval`.
    is_urgent_ = std::exchange(is_pass_requested_, false) ||
                 (is_urgent_ && retry_delay > kRetryDelayMin && retry_delay < gc_interval);
    const bool is_gc_due = loop.GetTime() >= next_gc_time;

    // A pass scans the tombstones of all deletes since the last one. Throttled throughout, it would
    // be slower than the deletes, and each pass would take longer than the one before.
    target_end_time_ = is_delete_rate_high ? loop.GetTime() + gc_interval / 4 : Time::max();
    const uint64_t initial_purge_count = purge_count_;
    const bool is_complete = co_await RunRepairPass(is_gc_due ? next_gc_bound : 0);
    target_end_time_ = Time::max();
    if (is_gc_due) {
      is_delete_rate_high = purge_count_ - initial_purge_count >= kHighPurgeCount;
      co_await ScrubNextRanges();
      next_gc_bound = repair_client_.GetClockTime();
      next_gc_time = loop.GetTime() + gc_interval;
    }
    if (is_complete) backoff.ResetDelay();
    retry_delay = is_complete ? kRetryDelayMin : backoff.TakeDelay();
    const Duration time_until_gc = std::max(next_gc_time - loop.GetTime(), Duration(0));
    if (!is_pass_requested_)
      co_await trigger_signal_.WaitFor(is_complete ? time_until_gc
                                                   : std::min(time_until_gc, retry_delay));
  }
}

Task<bool> AntiEntropyService::RunRepairPass(uint64_t bound) {
  const membership::RingPtr ring = view_.GetRing();
  std::vector<RangeComparison> comparisons = BuildComparisons(*ring);
  for (const std::span<RangeComparison> chunk :
       comparisons | std::views::chunk(options_.ranges_per_chunk)) {
    // Restart the pass if a node has died, or every remaining chunk would wait for its timeout.
    const auto has_dead_node = [&](const RangeComparison& comparison) {
      return view_.SelectLiveNodes(comparison.nodes) != comparison.nodes;
    };
    if (absl::c_any_of(chunk, has_dead_node)) co_return false;
    co_await RepairRanges(*ring, chunk);
    if (bound != 0) co_await CollectTombstones(*ring, chunk, bound);
  }

  lagging_range_counts_.clear();
  for (const RangeComparison& comparison : comparisons) {
    if (!comparison.has_recent_writes) continue;
    for (const NodeId id : ring->GetOldReplicas(comparison.range).nodes) {
      if (id == comparison.failed_node || !absl::c_linear_search(comparison.nodes, id))
        ++lagging_range_counts_[id];
    }
  }
  co_return absl::c_all_of(
      comparisons, [](const RangeComparison& comparison) { return comparison.status.ok(); });
}

Task<> AntiEntropyService::ScrubNextRanges() {
  const membership::RingPtr ring = view_.GetRing();
  const RangeId first_range = std::exchange(scrub_position_, ComputeScrubPosition(view_, options_));
  const uint32_t range_mask = ring->GetRangeCount() - 1;
  const size_t range_count =
      std::min<size_t>((scrub_position_ - first_range) & range_mask, options_.ranges_per_chunk);
  std::vector<RangeComparison> comparisons = BuildComparisons(*ring);
  std::erase_if(comparisons, [&](const RangeComparison& comparison) {
    return ((comparison.range - first_range) & range_mask) >= range_count;
  });
  for (RangeComparison& comparison : comparisons) comparison.after_hlc = 0;
  co_await RepairRanges(*ring, comparisons);
}

std::vector<RangeComparison> AntiEntropyService::BuildComparisons(const Ring& ring) const {
  std::vector<RangeComparison> comparisons;
  if (!view_.IsMemberOf(ring.GetCurrentLayout())) return comparisons;
  for (RangeId range = 0; range < ring.GetRangeCount(); ++range) {
    if (!view_.IsRepairCoordinator(ring, range)) continue;
    comparisons.push_back({range, store_.GetWatermarks()[range].repaired_watermark,
                           view_.SelectLiveNodes(ring.GetOldReplicas(range).nodes)});
  }
  return comparisons;
}

Task<> AntiEntropyService::RepairRanges(const Ring& ring, std::span<RangeComparison> comparisons) {
  const ComparisonSpec spec{
      .epoch = ring.GetEpoch(),
      .max_hlc = repair_client_.GetClockTime(),  // Later writes are still in flight.
      .is_urgent = &is_urgent_,
      .target_end_time = target_end_time_,
      .visit = [&](const RepairCandidate& candidate) { return RepairItem(ring, candidate); }};
  co_await comparator_.CompareReplicas(spec, comparisons);
}

Task<> AntiEntropyService::CollectTombstones(const Ring& ring,
                                             std::span<const RangeComparison> repaired,
                                             uint64_t bound) {
  std::vector<RangeComparison> comparisons;
  absl::c_copy_if(repaired, std::back_inserter(comparisons),
                  [&](const RangeComparison& comparison) {
                    return comparison.status.ok() && comparison.has_recent_writes &&
                           comparison.after_hlc < bound && HasAllReplicas(ring, comparison);
                  });
  // Advance the low watermarks first: only then can no new record appear at or below `bound`.
  co_await AdvanceWatermarks(Opcode::kAdvanceLowWatermark, bound, ring.GetEpoch(), comparisons);
  const ComparisonSpec spec{
      .epoch = ring.GetEpoch(),
      .max_hlc = bound,
      .include_promises = true,
      .include_tombstones = true,
      .is_urgent = &is_urgent_,
      .target_end_time = target_end_time_,
      .visit = [&](const RepairCandidate& candidate) { return PurgeItem(ring, candidate, bound); }};
  co_await comparator_.CompareReplicas(spec, comparisons);
  co_await AdvanceWatermarks(Opcode::kAdvanceRepairedWatermark, bound, ring.GetEpoch(),
                             comparisons);
}

Task<> AntiEntropyService::AdvanceWatermarks(Opcode opcode, uint64_t bound, uint64_t epoch,
                                             std::span<RangeComparison> comparisons) {
  std::vector<Task<bool>> tasks;
  for (RangeComparison& comparison : comparisons) {
    if (!comparison.status.ok()) continue;
    tasks.push_back(SendWatermarkRequest(
        {.opcode = opcode, .range = comparison.range, .bound = bound}, epoch, comparison));
  }
  co_await WhenAll(tasks);
}

Task<bool> AntiEntropyService::SendWatermarkRequest(ReplicaRequest request, uint64_t epoch,
                                                    RangeComparison& comparison) {
  const QuorumResult quorum_result =
      co_await repair_client_.SendToAll(request, comparison.nodes, epoch);
  comparison.status = quorum_result.status;
  co_return quorum_result.status.ok();
}

Task<absl::Status> AntiEntropyService::RepairItem(const Ring& ring,
                                                  const RepairCandidate& candidate) {
  const ReplicaRequest state_request{.opcode = Opcode::kGetAcceptorState, .key = candidate.key};
  const QuorumResult quorum_result = co_await repair_client_.SendToAll(
      state_request, candidate.comparison->nodes, ring.GetEpoch());
  if (!quorum_result.status.ok()) co_return quorum_result.status;
  // Propagating a partly purged tombstone would recreate it. The next garbage collection pass
  // completes the purge.
  if (quorum_result.IsPurgeable(quorum_result.max_low_watermark)) co_return absl::OkStatus();
  co_return co_await PropagateLatestRecord(ring, candidate, quorum_result);
}

Task<absl::Status> AntiEntropyService::PurgeItem(const Ring& ring, const RepairCandidate& candidate,
                                                 uint64_t bound) {
  const membership::ReplicaSet& nodes = candidate.comparison->nodes;
  const ReplicaRequest state_request{.opcode = Opcode::kGetAcceptorState, .key = candidate.key};
  QuorumResult quorum_result =
      co_await repair_client_.SendToAll(state_request, nodes, ring.GetEpoch());
  const auto is_abandoned = [&] {
    return quorum_result.status.ok() && quorum_result.max_timestamp.hlc <= bound &&
           IsTransactionUnfinished(candidate.key,
                                   storage::DecodeTrustedRecord(quorum_result.latest_record));
  };
  if (is_abandoned()) {
    const absl::Status status =
        co_await repair_client_.FinishTransaction(candidate.key, quorum_result.latest_record);
    if (!status.ok()) co_return status;
    quorum_result = co_await repair_client_.SendToAll(state_request, nodes, ring.GetEpoch());
  }
  if (!quorum_result.status.ok()) co_return quorum_result.status;

  const bool is_purgeable = quorum_result.IsPurgeable(bound);
  // A log that only some replicas have may have lost, and an intent that only some have may yet be
  // adopted. The round settles both, and the next collection visits the item again.
  if (is_abandoned() || (quorum_result.do_logs_differ && (is_purgeable || candidate.has_promise)))
    co_return GetStatus(
        co_await repair_client_.RunIdentityRound(candidate.key, ConsistencyLevel::kAll));
  if (is_purgeable || candidate.has_promise) {
    const Opcode opcode = is_purgeable ? Opcode::kPurgeTombstone : Opcode::kPurgePromise;
    const ReplicaRequest purge_request{.opcode = opcode, .key = candidate.key, .bound = bound};
    const QuorumResult purge_result =
        co_await repair_client_.SendToAll(purge_request, nodes, ring.GetEpoch());
    if (is_purgeable && purge_result.status.ok()) ++purge_count_;
    if (is_purgeable || !purge_result.status.ok()) co_return purge_result.status;
  }
  // The replicas of a hot key always differ, and the repaired watermark guarantees nothing about
  // records above it.
  if (quorum_result.min_timestamp.hlc > bound) co_return absl::OkStatus();
  co_return co_await PropagateLatestRecord(ring, candidate, quorum_result);
}

Task<absl::Status> AntiEntropyService::PropagateLatestRecord(const Ring& ring,
                                                             const RepairCandidate& candidate,
                                                             const QuorumResult& quorum_result) {
  if (quorum_result.IsUnanimous()) co_return absl::OkStatus();
  ++repair_count_;
  const ReplicaRequest write_request{
      .opcode = Opcode::kWrite, .key = candidate.key, .record = quorum_result.latest_record};
  const membership::ReplicaSet stale_replicas =
      SelectNodes(candidate.comparison->nodes, ~quorum_result.latest_record_mask);
  const QuorumResult write_result =
      co_await repair_client_.SendToAll(write_request, stale_replicas, ring.GetEpoch());
  if (!write_result.is_rejected) co_return write_result.status;

  const ConsistencyLevel level = HasAllReplicas(ring, *candidate.comparison)
                                     ? ConsistencyLevel::kAll
                                     : ConsistencyLevel::kQuorum;
  const Result<ItemResult> round_result =
      co_await repair_client_.RunIdentityRound(candidate.key, level);
  co_return GetStatus(round_result);
}

}  // namespace gyre::replication
