#pragma once

#include <map>
#include <span>
#include <vector>

#include "src/replication/options.h"
#include "src/replication/repair/repair_client.h"
#include "src/replication/repair/replica_comparator.h"
#include "src/replication/replica/local_store.h"
#include "src/replication/ring_view.h"

namespace gyre::replication {

// Background repair of the ranges for which this node is the repair coordinator (the first live
// replica). It repairs what hinted handoff, the transport's short buffer of undelivered messages,
// does not deliver. Two nodes that both act as a range's coordinator only duplicate work.
//
//   - Anti-entropy repairs the differences above a range's repaired watermark.
//   - Tombstone garbage collection needs all replicas. It purges tombstones and promises, and
//     then advances the repaired watermark.
//   - The scrub slowly reads and compares all data, to detect corruption.
class AntiEntropyService {
 public:
  AntiEntropyService(RingView& view, LocalStore& store, RepairClient& repair_client,
                     const ReplicationOptions& options);

  // Requests an immediate anti-entropy pass, because a replica may have missed writes.
  void TriggerRepair();

  // For each node that did not take part in the last pass, the number of ranges with writes that it
  // may lack.
  const std::map<NodeId, uint32_t>& GetLaggingRangeCounts() const { return lagging_range_counts_; }
  // The numbers of items found to differ between replicas, and of tombstones purged, since startup.
  uint64_t GetRepairCount() const { return repair_count_; }
  uint64_t GetPurgeCount() const { return purge_count_; }

 private:
  Task<> RunRepairLoop();
  // Runs anti-entropy, and collects tombstones up to the HLC `bound` unless it is 0. Returns false
  // if the pass is incomplete and should be retried soon.
  Task<bool> RunRepairPass(uint64_t bound);
  Task<> ScrubNextRanges();
  std::vector<RangeComparison> BuildComparisons(const membership::Ring& ring) const;
  Task<> RepairRanges(const membership::Ring& ring, std::span<RangeComparison> comparisons);
  Task<> CollectTombstones(const membership::Ring& ring, std::span<const RangeComparison> repaired,
                           uint64_t bound);
  Task<> AdvanceWatermarks(ReplicaRequest::Opcode opcode, uint64_t bound, uint64_t epoch,
                           std::span<RangeComparison> comparisons);
  Task<bool> SendWatermarkRequest(ReplicaRequest request, uint64_t epoch,
                                  RangeComparison& comparison);

  Task<absl::Status> RepairItem(const membership::Ring& ring, const RepairCandidate& candidate);
  Task<absl::Status> PurgeItem(const membership::Ring& ring, const RepairCandidate& candidate,
                               uint64_t bound);
  Task<absl::Status> PropagateLatestRecord(const membership::Ring& ring,
                                           const RepairCandidate& candidate,
                                           const QuorumResult& quorum_result);

  RingView& view_;
  LocalStore& store_;
  RepairClient& repair_client_;
  const ReplicationOptions& options_;
  ReplicaComparator comparator_{view_.GetLoop(), repair_client_, store_, options_};
  AsyncConditionVariable trigger_signal_;
  bool is_pass_requested_ = false;
  bool is_urgent_ = false;              // TriggerRepair requested the current pass or the next one.
  Time target_end_time_ = Time::max();  // Of the current pass.
  std::map<NodeId, uint32_t> lagging_range_counts_;
  uint64_t repair_count_ = 0;
  uint64_t purge_count_ = 0;
  RangeId scrub_position_;
  TaskScope tasks_;
};

}  // namespace gyre::replication
