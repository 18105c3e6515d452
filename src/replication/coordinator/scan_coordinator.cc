#include "src/replication/coordinator/scan_coordinator.h"

#include <algorithm>
#include <map>
#include <span>

#include "src/replication/coordinator/expiry.h"

namespace gyre::replication {
namespace {

using storage::KeyRange;

constexpr size_t kConcurrentRangesMax = 1024;
constexpr size_t kGrowthFactor = 4;
constexpr size_t kConcurrentReadsMax = 128;
// After this many, a page is built from listed tombstones.
constexpr int kDigestMismatchesMax = 64;

// An item that at least one replica returned.
struct ScanCandidate {
  ScannedItem item;
  bool is_resolved = false;  // A read of the item would return the same record.
};

// The first part of one ring range in scan order, as far as every responding replica has scanned
// it.
struct RangeScanResult {
  absl::Status status;
  std::vector<ScanCandidate> candidates = {};
  KeyRange unread = {};
  // Set if the replicas omitted different tombstones, so that nothing was read: a smaller digest
  // range for the next attempt.
  std::optional<KeyRange> retry_digest_range = {};
};

using ReplicaPages = std::vector<pb::ReplicaScanResponse*>;

// Returns a leading part of `digest_range`, in scan order, on which the replicas are more likely to
// agree: up to the first returned key, or else half of the tombstones, or else nothing.
KeyRange NarrowDigestRange(const KeyRange& digest_range, const ReplicaPages& pages, bool reverse) {
  KeyRange narrowed = digest_range;
  const auto stop_at = [&](const std::string& key) {
    narrowed = narrowed.Intersect(reverse ? KeyRange{key + '\0', narrowed.end}
                                          : KeyRange{narrowed.begin, key});
  };
  for (const pb::ReplicaScanResponse* page : pages) {
    if (page->keys_size() > 0) stop_at(page->keys(0));
    if (page->has_resume_key()) stop_at(page->resume_key());
  }
  if (narrowed != digest_range) return narrowed;
  for (const pb::ReplicaScanResponse* page : pages) {
    if (page->has_median_tombstone_key()) stop_at(page->median_tombstone_key());
  }
  return narrowed != digest_range ? narrowed : KeyRange();
}

RangeScanResult MergeReplicaPages(const QuorumResult& quorum_result, const KeyRange& key_range,
                                  const KeyRange& digest_range, bool reverse) {
  struct ReplicaEntry {
    std::string* key;
    std::string* record;
    size_t replica_count;
  };
  const auto get_key = [](const ReplicaEntry& entry) -> const std::string& { return *entry.key; };
  google::protobuf::Arena arena;
  std::vector<ReplicaEntry> entries;
  ReplicaPages pages;
  RangeScanResult range_result{.unread = reverse ? KeyRange{key_range.begin, key_range.begin}
                                                 : KeyRange{key_range.end, key_range.end}};
  // The replicas' pages are usually identical, so each distinct page is parsed only once.
  std::map<std::string_view, size_t> page_counts;
  for (const std::string& bytes : quorum_result.pages) ++page_counts[bytes];
  for (const auto& [bytes, copy_count] : page_counts) {
    auto& page = *pb::ReplicaScanResponse::default_instance().New(&arena);
    if (!page.ParseFromArray(bytes.data(), bytes.size()) ||
        page.keys_size() != page.records_size()) {
      return {absl::InternalError("a replica's scan response is malformed")};
    }
    pages.push_back(&page);
    if (page.has_resume_key() && reverse)
      range_result.unread.end = std::max(range_result.unread.end, page.resume_key() + '\0');
    if (page.has_resume_key() && !reverse)
      range_result.unread.begin = std::min(range_result.unread.begin, page.resume_key());
    for (int i = 0; i < page.keys_size(); ++i)
      entries.push_back({page.mutable_keys(i), page.mutable_records(i), copy_count});
  }
  // A tombstone counts as a read only if a quorum has it, which equal digests prove.
  if (std::ranges::adjacent_find(pages, std::not_equal_to(),
                                 &pb::ReplicaScanResponse::tombstone_digest) != pages.end())
    return {.unread = key_range,
            .retry_digest_range = NarrowDigestRange(digest_range, pages, reverse)};
  if (page_counts.size() > 1) {
    std::ranges::stable_sort(entries, {}, get_key);
    if (reverse) std::ranges::reverse(entries);
  }

  range_result.candidates.reserve(entries.size());
  for (auto next = entries.begin(); next != entries.end();) {
    ReplicaEntry entry = *next++;
    for (; next != entries.end() && *next->key == *entry.key; ++next) {
      if (*next->record == *entry.record) entry.replica_count += next->replica_count;
    }
    // Beyond the end of the shortest page, a missing key does not mean that the replica lacks it.
    if (range_result.unread.Contains(*entry.key)) continue;
    const std::optional<storage::Record> record = storage::DecodeRecord(*entry.record);
    const bool is_resolved = record && entry.replica_count == quorum_result.pages.size() &&
                             !MayHaveExpired(*record, quorum_result) && !HasPendingWrite(*record);
    if (!is_resolved || record->has_value)
      range_result.candidates.push_back(
          {{std::move(*entry.key), std::move(*entry.record)}, is_resolved});
  }
  return range_result;
}

class ScanCoordinator {
 public:
  ScanCoordinator(Coordinator& coordinator, const ScanSpec& spec, RequestContext context)
      : coordinator_(coordinator),
        quorum_client_(coordinator.GetQuorumClient()),
        spec_(spec),
        context_(context),
        page_{.remaining = spec.key_range} {}

  Task<absl::StatusOr<ScanResultPage>> BuildPage() {
    const Time start = quorum_client_.GetLoop().GetTime();
    do {
      const absl::Status status = co_await ScanNextRanges();
      // After an error, return the partial page, if any. A persistent error recurs on the next
      // page.
      if (!status.ok() && page_.remaining == spec_.key_range) co_return status;
      if (!status.ok()) break;
      is_past_soft_deadline_ =
          quorum_client_.GetLoop().GetTime() >= start + (context_.deadline - start) / 5 ||
          context_.IsCancelled();
    } while (!page_.remaining.IsEmpty() && !IsPageFull() &&
             (!is_past_soft_deadline_ || page_.remaining == spec_.key_range));
    co_return std::move(page_);
  }

 private:
  bool IsPageFull() const {
    return page_.items.size() >= spec_.items_max || page_.bytes >= spec_.bytes_max;
  }

  // Scans `concurrent_range_count_` ranges in parallel. That count grows while the ranges are
  // sparse.
  Task<absl::Status> ScanNextRanges() {
    if (page_.remaining.IsEmpty()) co_return absl::OkStatus();
    const uint32_t range_count = quorum_client_.GetRing()->GetRangeCount();
    const RangeId first_range = storage::GetRangeId(page_.remaining.begin, range_count);
    std::vector<Task<RangeScanResult>> reads;
    for (RangeId range = first_range; range < range_count && reads.size() < concurrent_range_count_;
         ++range) {
      KeyRange key_range =
          page_.remaining.Intersect(storage::MakeTokenKeyRange(range, range_count));
      if (key_range.IsEmpty()) break;
      reads.push_back(ScanRange(range, std::move(key_range), range == first_range));
    }
    std::vector<RangeScanResult> range_results = co_await WhenAll(reads);

    std::vector<ScanCandidate> candidates;
    KeyRange remaining = page_.remaining;
    bool is_complete = true;
    retry_digest_range_.reset();
    for (size_t i = 0; i < range_results.size() && is_complete; ++i) {
      if (!range_results[i].status.ok()) co_return range_results[i].status;
      std::ranges::move(range_results[i].candidates, std::back_inserter(candidates));
      is_complete = range_results[i].unread.IsEmpty();
      retry_digest_range_ = std::move(range_results[i].retry_digest_range);
      if (spec_.reverse) {
        remaining.end = range_results[i].unread.end;
      } else if (!is_complete) {
        remaining.begin = range_results[i].unread.begin;
      } else {
        const RangeId next = first_range + i + 1;
        remaining.begin = next < range_count ? storage::MakeTokenKeyRange(next, range_count).begin
                                             : remaining.end;
      }
    }

    const size_t bytes_before = page_.bytes;
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (IsPageFull()) co_return absl::OkStatus();
      if (!candidates[i].is_resolved) {
        const absl::Status status = co_await ResolveCandidates(std::span(candidates).subspan(i));
        if (!status.ok()) co_return status;
      }
      AppendItem(std::move(candidates[i].item));
    }
    page_.remaining = std::move(remaining);
    if (retry_digest_range_) ++digest_mismatch_count_;
    if (!IsPageFull()) AdjustScanLimits(is_complete, page_.bytes - bytes_before);
    co_return absl::OkStatus();
  }

  void AdjustScanLimits(bool is_complete, size_t bytes_added) {
    const size_t ranges_to_fill_page =
        (spec_.bytes_max - page_.bytes) * concurrent_range_count_ / (bytes_added + 1) + 1;
    concurrent_range_count_ =
        is_complete ? std::min({ranges_to_fill_page, concurrent_range_count_ * kGrowthFactor,
                                kConcurrentRangesMax})
                    : (concurrent_range_count_ + 1) / 2;
    // Listed tombstones count against a replica's item limit, so request more items than the page
    // needs.
    if (!is_complete && !retry_digest_range_)
      extra_item_count_ = std::min(extra_item_count_ * kGrowthFactor, spec_.bytes_max);
  }

  Task<RangeScanResult> ScanRange(RangeId range, KeyRange key_range, bool is_first_range) {
    pb::ReplicaScanRequest scan_request;
    scan_request.set_begin(key_range.begin);
    scan_request.set_end(key_range.end);
    scan_request.set_keyspace(spec_.keyspace);
    scan_request.set_key_prefix(spec_.key_prefix);
    scan_request.set_reverse(spec_.reverse);
    scan_request.set_keys_only(spec_.is_keys_only && quorum_client_.GetRing()->HasRequestLogs());
    scan_request.set_items_max(std::min(spec_.items_max - page_.items.size(), spec_.bytes_max) +
                               extra_item_count_);
    scan_request.set_bytes_max(std::min(spec_.bytes_max - page_.bytes,
                                        spec_.bytes_max * kGrowthFactor / concurrent_range_count_));
    scan_request.set_must_advance(is_first_range);
    KeyRange digest_range;
    if (!is_past_soft_deadline_ && digest_mismatch_count_ < kDigestMismatchesMax)
      digest_range = is_first_range ? retry_digest_range_.value_or(key_range) : key_range;
    scan_request.set_digest_begin(digest_range.begin);
    scan_request.set_digest_end(digest_range.end);
    const std::string bytes = scan_request.SerializeAsString();
    const ReplicaRequest request{
        .opcode = ReplicaRequest::Opcode::kScan, .range = range, .key = bytes};
    const QuorumResult quorum_result =
        co_await quorum_client_.SendToQuorum(request, spec_.level, context_);
    if (!quorum_result.status.ok()) co_return RangeScanResult{quorum_result.status};
    co_return MergeReplicaPages(quorum_result, key_range, digest_range, spec_.reverse);
  }

  Task<absl::Status> ResolveCandidates(std::span<ScanCandidate> candidates) {
    std::vector<Task<absl::Status>> reads;
    for (size_t i = 0; i < candidates.size() && reads.size() < kConcurrentReadsMax; ++i) {
      if (!candidates[i].is_resolved) reads.push_back(ResolveCandidate(candidates[i]));
    }
    const std::vector<absl::Status> results = co_await WhenAll(reads);
    co_return results.front();  // Any other candidate whose read failed stays unresolved.
  }

  Task<absl::Status> ResolveCandidate(ScanCandidate& candidate) {
    Result<ItemResult> result =
        co_await coordinator_.ReadItem(candidate.item.key, spec_.level, context_);
    candidate.is_resolved = result.has_value();
    if (result) candidate.item.record = std::move(result->record);
    co_return GetStatus(result);
  }

  void AppendItem(ScannedItem item) {
    if (spec_.reverse) {
      page_.remaining.end = item.key;
    } else {
      page_.remaining.begin.assign(item.key).push_back('\0');
    }
    storage::Record record = storage::DecodeTrustedRecord(item.record);
    if (!record.has_value) return;
    if (spec_.is_keys_only && !record.value.empty()) {
      record.value = {};
      item.record = EncodeVisibleState(record);
    }
    page_.bytes += item.key.size() + item.record.size() + kScanItemOverheadBytes;
    page_.items.push_back(std::move(item));
  }

  Coordinator& coordinator_;
  QuorumClient& quorum_client_;
  const ScanSpec& spec_;
  const RequestContext context_;
  ScanResultPage page_;

  size_t concurrent_range_count_ = 1;
  size_t extra_item_count_ = 1;
  std::optional<KeyRange> retry_digest_range_;  // For the first remaining range.
  int digest_mismatch_count_ = 0;
  bool is_past_soft_deadline_ =
      false;  // The page should be returned as soon as it has made progress.
};

}  // namespace

Task<absl::StatusOr<ScanResultPage>> ScanItems(Coordinator& coordinator, ScanSpec spec,
                                               RequestContext context) {
  ScanCoordinator scan_coordinator(coordinator, spec, context);
  co_return co_await scan_coordinator.BuildPage();
}

}  // namespace gyre::replication
