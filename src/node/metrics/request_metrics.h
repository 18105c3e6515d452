#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "src/node/metrics/hot_keys.h"
#include "src/replication/operation.h"

namespace gyre::node {

// Counts the client requests and replica requests of one loop. Only that loop writes, and any
// thread may read.
class RequestMetrics {
 public:
  enum RequestKind {
    kGet,
    kPut,
    kDelete,
    kIncrement,
    kTouch,
    kPage,
    kTransaction,
    kRequestKindCount
  };
  enum ResultKind { kSucceeded, kNotApplied, kUnknown, kResultKindCount };

  // The last latency bucket has no upper bound.
  static constexpr size_t kBucketCount = 19;
  static constexpr Duration GetBucketUpperBound(size_t bucket_index) {
    return Duration(int64_t{64} << bucket_index);
  }

  template <typename Number>
  struct RequestCounters {
    struct PerKindCounters {
      std::array<Number, kResultKindCount> result_counts{};
      // The latencies of successful requests only.
      std::array<Number, kBucketCount> latency_buckets{};
      Number latency_sum_micros{};
    };
    std::array<PerKindCounters, kRequestKindCount> by_kind{};
    Number rejection_count{};
  };

  struct RequestTotals : RequestCounters<uint64_t> {
    uint64_t replica_request_count = 0;

    uint64_t CountResults(ResultKind result_kind) const;
    uint64_t CountRequests() const {
      return CountResults(kSucceeded) + CountResults(kNotApplied) + CountResults(kUnknown);
    }
  };

  template <typename T>
  static ResultKind ClassifyResult(const replication::Result<T>& result) {
    if (result) return kSucceeded;
    return result.error().may_have_applied ? kUnknown : kNotApplied;
  }
  static RequestKind ClassifyOperation(const replication::ItemOperation& operation) {
    static_assert(std::to_underlying(replication::ItemOperation::Kind::kTouch) == kTouch);
    return static_cast<RequestKind>(operation.kind);
  }

  void RecordRequest(RequestKind kind, ResultKind result_kind, Duration latency);
  // Counts a request that was rejected before parsing, because of overload, its credentials, or
  // because the node cannot serve.
  void RecordRejection();
  void AddToTotals(RequestTotals& totals) const;

  HotKeyTracker& GetHotKeyTracker() { return hot_key_tracker_; }
  std::atomic<uint64_t>& GetReplicaRequestCounter() { return replica_request_count_; }

 private:
  RequestCounters<std::atomic<uint64_t>> counters_;
  std::atomic<uint64_t> replica_request_count_ = 0;
  HotKeyTracker hot_key_tracker_;
};

// Returns the latency at `quantile` (0 to 1) of the requests that succeeded between the snapshots
// `earlier` and `later`, or 0 if there were none.
Duration ComputeLatencyPercentile(const RequestMetrics::RequestTotals& earlier,
                                  const RequestMetrics::RequestTotals& later, double quantile);

}  // namespace gyre::node
