#pragma once

#include <bit>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "src/replication/wire.h"

namespace gyre::replication {

// The aggregated replies to one request, all from a single epoch.
struct QuorumResult {
  // OK once a quorum has acknowledged the request.
  absl::Status status;
  // With an error: a replica rejected the request because of a promise or its low watermark.
  bool is_rejected = false;

  // The remaining fields aggregate the replies of the replicas that acknowledged.
  uint64_t max_clock = 0;
  uint64_t min_low_watermark = 0;
  uint64_t max_low_watermark = 0;
  Timestamp max_promise;
  std::string latest_record;
  Timestamp max_timestamp;  // The timestamp of `latest_record`.
  Timestamp min_timestamp;
  bool has_any_value = false;  // Or any intent, which may become a value.
  // With an acceptor's state: the request log with the highest ballot, and the entries of the
  // result rows that any replica found.
  bool do_logs_differ = false;
  std::string latest_log;
  std::string result_entries;
  uint64_t min_wall_time_micros = 0;
  uint64_t max_wall_time_micros = 0;
  std::vector<std::string> pages;  // For kScan: one page per replica.
  // For SendToGroup, bit i stands for node i of the group: the nodes that acknowledged, and those
  // that have `latest_record`.
  uint16_t ack_mask = 0;
  uint16_t latest_record_mask = 0;

  bool IsUnanimous() const { return min_timestamp == max_timestamp; }
  // Whether every replica has no record, or a tombstone with an HLC at or below `bound`.
  bool IsPurgeable(uint64_t bound) const { return !has_any_value && max_timestamp.hlc <= bound; }
};

// Counts and aggregates the replies to one request. Bit i of every mask stands for replica i of the
// request, of which there are at most 16.
class QuorumTracker {
 public:
  struct Requirement {
    uint16_t replica_mask = 0;
    int ack_count = 0;
  };

  QuorumTracker() = default;
  // A joint quorum must satisfy both requirements.
  explicit QuorumTracker(Requirement old_replicas, Requirement new_replicas)
      : old_replicas_(old_replicas), new_replicas_(new_replicas) {}

  uint16_t GetAllReplicasMask() const {
    return old_replicas_.replica_mask | new_replicas_.replica_mask;
  }
  uint16_t GetAckMask() const { return result_.ack_mask; }
  uint16_t GetStorageErrorMask() const { return storage_error_mask_; }

  bool IsSatisfiedBy(uint16_t mask) const {
    return mask != 0 &&
           std::popcount<uint16_t>(mask & old_replicas_.replica_mask) >= old_replicas_.ack_count &&
           std::popcount<uint16_t>(mask & new_replicas_.replica_mask) >= new_replicas_.ack_count;
  }
  bool HasQuorum() const { return IsSatisfiedBy(result_.ack_mask); }
  // Returns true if the replicas without a storage error cannot form a quorum.
  bool HasTooManyStorageErrors() const {
    return storage_error_mask_ != 0 && !IsSatisfiedBy(GetAllReplicasMask() & ~storage_error_mask_);
  }

  // `clock` and `wall_time_micros` are those of the replica. Call it at most once for each replica.
  void RecordAck(uint16_t replica_bit, const ReplicaReply& reply, uint64_t clock,
                 uint64_t wall_time_micros);
  // For a scan, call it before RecordAck.
  void RecordPage(std::string_view page) { result_.pages.emplace_back(page); }
  // For any other request, call it before RecordAck. Returns false if `page` is malformed.
  bool RecordRequestLog(std::string_view page);
  void RecordStorageError(uint16_t replica_bit) { storage_error_mask_ |= replica_bit; }

  size_t CountBufferedBytes() const;
  // Returns the aggregated replies, and resets the acknowledgements.
  QuorumResult TakeResult() { return std::exchange(result_, {}); }

 private:
  Requirement old_replicas_;
  Requirement new_replicas_;
  uint16_t storage_error_mask_ = 0;
  QuorumResult result_;
};

}  // namespace gyre::replication
