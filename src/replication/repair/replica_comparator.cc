#include "src/replication/repair/replica_comparator.h"

#include <algorithm>
#include <map>

#include "src/replication/replica/duty_cycle_limiter.h"

namespace gyre::replication {
namespace {

constexpr size_t kConcurrentVisitsMax = 256;
constexpr size_t kConcurrentVisitBytesMax = size_t{4} << 20;
// High because a node serves scans for every node with which it shares ranges.
constexpr int kIdleToWorkRatio = 20;
// Low because tombstone garbage collection must keep up with the delete rate.
constexpr int kPurgeIdleToWorkRatio = 2;

// Summarizes the hashes that the compared nodes reported for a range or an item. A node that
// reports none counts as a hash of 0.
class DigestSummary {
 public:
  void AddDigest(uint64_t hash, bool has_promise, bool has_tombstone) {
    if (hash != 0) {
      has_mismatch_ |= nonzero_count_++ > 0 && hash != hash_;
      hash_ = hash;
    }
    has_promise_ |= has_promise;
    has_tombstone_ |= has_tombstone;
  }

  bool HasPromise() const { return has_promise_; }
  bool ShouldInspect(const ComparisonSpec& spec, const RangeComparison& comparison) const {
    return has_mismatch_ || (nonzero_count_ != 0 && nonzero_count_ != comparison.nodes.size()) ||
           (has_promise_ && spec.include_promises) || (has_tombstone_ && spec.include_tombstones);
  }

 private:
  uint64_t hash_ = 0;
  size_t nonzero_count_ = 0;
  bool has_mismatch_ = false;
  bool has_promise_ = false;
  bool has_tombstone_ = false;
};

}  // namespace

// The state of one call of CompareReplicas.
class ReplicaComparator::ComparisonRun {
 public:
  ComparisonRun(const ReplicaComparator& comparator, const ComparisonSpec& spec)
      : loop_(comparator.loop_),
        repair_client_(comparator.repair_client_),
        store_(comparator.store_),
        options_(comparator.options_),
        spec_(spec) {}

  Task<> CompareRanges(std::span<RangeComparison> comparisons) {
    for (RangeComparison& comparison : comparisons) {
      if (comparison.status.ok()) comparisons_[comparison.range] = &comparison;
    }
    co_await FilterRangesByDigest();
    std::string resume_key;
    do {
      DutyCycleLimiter limiter(loop_, store_);
      resume_key = co_await VisitPage(resume_key);
      co_await ThrottleScan(limiter, /*is_purging=*/spec_.include_tombstones);
    } while (!resume_key.empty());
  }

 private:
  struct ItemSummary {
    DigestSummary summary;
    size_t record_bytes = 0;
  };
  using RangeDigestMap = std::map<RangeId, pb::RepairScanResponse::Range>;

  Task<> ThrottleScan(DutyCycleLimiter& limiter, bool is_purging) {
    if (spec_.is_urgent == nullptr || loop_.GetTime() >= spec_.target_end_time) co_return;
    co_await limiter.WaitForIdleInterval(is_purging ? kPurgeIdleToWorkRatio : kIdleToWorkRatio,
                                         spec_.is_urgent);
  }

  Task<> FilterRangesByDigest() {
    std::vector<Task<RangeDigestMap>> fetches;
    for (auto& [node, request] : BuildRequests(pb::RepairScanRequest::DIGEST, "")) {
      fetches.push_back(FetchDigests(node, std::move(request)));
    }
    const std::vector<RangeDigestMap> fetched = co_await WhenAll(fetches);
    std::map<RangeId, DigestSummary> summaries;
    for (const RangeDigestMap& digests : fetched) {
      for (const auto& [range, digest] : digests) {
        summaries[range].AddDigest(digest.digest(), digest.has_promises(), digest.has_tombstones());
      }
    }
    for (const auto& [range, comparison] : comparisons_)
      comparison->has_recent_writes = summaries.contains(range);
    std::erase_if(comparisons_, [&](const auto& entry) {
      return !summaries[entry.first].ShouldInspect(spec_, *entry.second);
    });
  }

  Task<RangeDigestMap> FetchDigests(NodeId node, pb::RepairScanRequest request) {
    RangeDigestMap digests;
    do {
      DutyCycleLimiter limiter(loop_, store_);
      const pb::RepairScanResponse page = co_await FetchPage(node, request);
      for (const pb::RepairScanResponse::Range& page_digest : page.ranges()) {
        pb::RepairScanResponse::Range& range_digest = digests[page_digest.range()];
        const uint64_t sum = range_digest.digest() + page_digest.digest();
        range_digest.MergeFrom(page_digest);
        range_digest.set_digest(sum);
      }
      request.set_resume_key(page.resume_key());
      // Time spent waiting for a failed request does not count as work.
      const bool has_responded = comparisons_[request.ranges(0)]->status.ok();
      if (has_responded) co_await ThrottleScan(limiter, /*is_purging=*/false);
    } while (!request.resume_key().empty());
    co_return digests;
  }

  // Returns the key at which the next page starts, or "" after the last page.
  Task<std::string> VisitPage(std::string resume_key) {
    const std::map<NodeId, pb::RepairScanRequest> requests =
        BuildRequests(pb::RepairScanRequest::LIST, resume_key);
    std::vector<Task<pb::RepairScanResponse>> fetches;
    fetches.reserve(requests.size());
    for (const auto& [node, request] : requests) fetches.push_back(FetchPage(node, request));
    const std::vector<pb::RepairScanResponse> pages = co_await WhenAll(fetches);

    // Beyond the end of the shortest page, a missing key does not mean that the node lacks it.
    std::string end_key;
    for (const pb::RepairScanResponse& page : pages) {
      if (!page.resume_key().empty() && (end_key.empty() || page.resume_key() < end_key))
        end_key = page.resume_key();
    }
    std::map<std::string_view, ItemSummary> items;
    for (const pb::RepairScanResponse& page : pages) {
      for (const pb::RepairScanResponse::Item& item : page.items()) {
        if (item.key().size() < storage::kItemKeyHeaderBytes) continue;
        if (!end_key.empty() && item.key() >= end_key) break;
        if (spec_.key_range && !spec_.key_range->Contains(item.key())) continue;
        ItemSummary& item_summary = items[item.key()];
        item_summary.summary.AddDigest(item.hash(), item.has_promise(), item.is_tombstone());
        item_summary.record_bytes = std::max<size_t>(item_summary.record_bytes, item.size());
      }
    }
    co_await VisitCandidates(items);
    co_return end_key;
  }

  Task<> VisitCandidates(const std::map<std::string_view, ItemSummary>& items) {
    std::vector<Task<bool>> visits;
    size_t bytes = 0;
    for (const auto& [key, item_summary] : items) {
      const auto found = comparisons_.find(storage::GetRangeId(key, store_.GetRangeCount()));
      if (found == comparisons_.end()) continue;
      RangeComparison& comparison = *found->second;
      if (!comparison.status.ok() || !item_summary.summary.ShouldInspect(spec_, comparison))
        continue;
      visits.push_back(
          VisitCandidate({std::string(key), &comparison, item_summary.summary.HasPromise()}));
      bytes += item_summary.record_bytes;
      if (visits.size() >= kConcurrentVisitsMax || bytes >= kConcurrentVisitBytesMax) {
        co_await WhenAll(visits);
        bytes = 0;
      }
    }
    co_await WhenAll(visits);
  }

  Task<bool> VisitCandidate(RepairCandidate candidate) {
    const absl::Status status = co_await spec_.visit(candidate);
    candidate.comparison->status.Update(status);
    co_return status.ok();
  }

  // On failure, returns an empty last page and fails the comparisons of the request's ranges.
  Task<pb::RepairScanResponse> FetchPage(NodeId node, const pb::RepairScanRequest& request) {
    absl::StatusOr<pb::RepairScanResponse> page =
        co_await repair_client_.RequestScan(node, request, spec_.context);
    if (page.ok()) co_return *std::move(page);
    for (const RangeId range : request.ranges()) {
      comparisons_[range]->status.Update(page.status());
      comparisons_[range]->failed_node = node;
    }
    co_return pb::RepairScanResponse();
  }

  std::map<NodeId, pb::RepairScanRequest> BuildRequests(pb::RepairScanRequest::Mode mode,
                                                        const std::string& resume_key) {
    const RangeId first_range =
        resume_key.empty() ? 0 : storage::GetRangeId(resume_key, store_.GetRangeCount());
    std::map<NodeId, pb::RepairScanRequest> requests;
    for (const auto& [range, comparison] : comparisons_) {
      if (range < first_range || !comparison->status.ok()) continue;
      for (const NodeId node : comparison->nodes) {
        requests[node].add_ranges(range);
        requests[node].add_after_hlc(comparison->after_hlc);
      }
    }
    for (auto& [node, request] : requests) {
      request.set_mode(mode);
      request.set_epoch(spec_.epoch);
      request.set_max_hlc(spec_.max_hlc);
      request.set_resume_key(resume_key);
      if (spec_.key_range) {
        request.set_resume_key(std::max(resume_key, spec_.key_range->begin));
        request.set_end(spec_.key_range->end);
      }
      request.set_bytes_max(options_.page_bytes_max / 4 + 1);
    }
    return requests;
  }

  Loop& loop_;
  RepairClient& repair_client_;
  const LocalStore& store_;
  const ReplicationOptions& options_;
  const ComparisonSpec& spec_;
  std::map<RangeId, RangeComparison*> comparisons_;
};

Task<> ReplicaComparator::CompareReplicas(const ComparisonSpec& spec,
                                          std::span<RangeComparison> comparisons) {
  ComparisonRun run(*this, spec);
  co_await run.CompareRanges(comparisons);
}

}  // namespace gyre::replication
