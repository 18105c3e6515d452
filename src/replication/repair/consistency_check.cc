#include "src/replication/repair/consistency_check.h"

#include "runtime/backoff.h"

namespace gyre::replication {
namespace {

constexpr size_t kExamplesMax = 10;
// A write in flight is expected to reach its last replica within this many attempts.
constexpr int kAttemptsMax = 4;
constexpr Duration kBackoffMin = 20ms;
constexpr Duration kBackoffMax = 320ms;

Task<absl::Status> CheckItemConsistency(Loop& loop, RepairClient& repair_client, uint64_t epoch,
                                        RequestContext context, const RepairCandidate& candidate,
                                        ConsistencyCheckResult& result) {
  if (storage::IsSystemKey(candidate.key)) co_return absl::OkStatus();
  const ReplicaRequest state_request{.opcode = ReplicaRequest::Opcode::kGetAcceptorState,
                                     .key = candidate.key};
  Timestamp initial_max_timestamp;
  ExponentialBackoff backoff(kBackoffMin, kBackoffMax, /*factor=*/4);
  for (int attempt = 0; attempt < kAttemptsMax; ++attempt) {
    if (attempt > 0) co_await Sleep(loop, backoff.TakeDelay(), context);
    const QuorumResult quorum_result = co_await repair_client.SendToAll(
        state_request, candidate.comparison->nodes, epoch, context);
    if (!quorum_result.status.ok()) co_return quorum_result.status;
    if (attempt == 0) initial_max_timestamp = quorum_result.max_timestamp;
    if (quorum_result.min_timestamp >= initial_max_timestamp ||
        quorum_result.IsPurgeable(quorum_result.max_low_watermark))
      co_return absl::OkStatus();
  }
  ++result.inconsistent_item_count;
  if (result.example_keys.size() < kExamplesMax) result.example_keys.push_back(candidate.key);
  co_return absl::OkStatus();
}

}  // namespace

Task<absl::StatusOr<ConsistencyCheckResult>> CheckRangeConsistency(const RingView& view,
                                                                   RepairClient& repair_client,
                                                                   ReplicaComparator& comparator,
                                                                   RangeId first, RangeId end,
                                                                   RequestContext context) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the ring may change meanwhile.
  const membership::RingPtr ring = view.GetRing();
  std::vector<RangeComparison> comparisons;
  for (RangeId range = first; range < end; ++range) {
    comparisons.push_back({range, 0, ring->GetCurrentLayout().GetReplicas(range)});
  }
  ConsistencyCheckResult result;
  const ComparisonSpec spec{.epoch = ring->GetEpoch(),
                            .max_hlc = repair_client.GetClockTime(),
                            .context = context,
                            .visit = [&](const RepairCandidate& candidate) {
                              return CheckItemConsistency(view.GetLoop(), repair_client,
                                                          ring->GetEpoch(), context, candidate,
                                                          result);
                            }};
  co_await comparator.CompareReplicas(spec, comparisons);
  for (const RangeComparison& comparison : comparisons) {
    if (!comparison.status.ok()) co_return comparison.status;
  }
  co_return result;
}

}  // namespace gyre::replication
