#include "src/replication/replica/local_scan.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "gyre/internal/peer.pb.h"
#include "src/replication/replica/range_iterator.h"
#include "src/replication/replica/tombstone_run_recorder.h"
#include "src/replication/wire.h"

namespace gyre::replication {
namespace {

using storage::KeyRange;

// Records that are not returned count toward `bytes_max` at their size divided by this, which
// bounds the work of a scan.
constexpr size_t kSkippedToReturnedRatio = 16;

// Executes one scan request. It reads only the parts of the key range that no cached run covers.
class LocalScan {
 public:
  LocalScan(storage::Iterator& iterator, const TombstoneRunCache::Reader& cache,
            size_t run_cost_min, const pb::ReplicaScanRequest& request,
            pb::ReplicaScanResponse& response)
      : iterator_(iterator),
        cache_(cache),
        run_cost_min_(run_cost_min),
        request_(request),
        response_(response),
        direction_{request.reverse()},
        digest_range_{request.digest_begin(), request.digest_end()},
        remaining_{request.begin(), request.end()} {}

  // Returns false on a storage error.
  bool ExecuteScan() {
    while (!remaining_.IsEmpty() && !response_.has_resume_key() && iterator_.GetStatus().ok()) {
      const std::optional<TombstoneRun> run = cache_.FindRun(remaining_, direction_.reverse);
      KeyRange part = run ? remaining_.Intersect(run->key_range) : remaining_;
      if (direction_.GetNearBoundary(part) != direction_.GetNearBoundary(remaining_)) {
        const std::string run_start = direction_.GetNearBoundary(part);
        part = remaining_;
        direction_.SetFarBoundary(part, run_start);
      } else if (run && SkipRun(*run)) {
        direction_.SetNearBoundary(remaining_, direction_.GetFarBoundary(part));
        continue;
      }
      ReadPart(part, /*is_before_cached_run=*/run.has_value());
    }
    if (sampled_keys_.size() > 1)
      response_.set_median_tombstone_key(sampled_keys_[(sampled_keys_.size() - 1) / 2]);
    return iterator_.GetStatus().ok();
  }

 private:
  // Returns false if the run has tombstones of which only some may be omitted.
  bool SkipRun(const TombstoneRun& run) {
    if (run.tombstone_count == 0 || run.keyspace != request_.keyspace()) return true;
    if (run.key_range.Intersect(remaining_).Intersect(digest_range_) != run.key_range) return false;
    OmitTombstones(run.tombstone_count, run.digest, direction_.GetFarBoundary(run.key_range));
    return true;
  }

  void OmitTombstones(size_t count, uint64_t digest, std::string_view key) {
    response_.set_tombstone_digest(response_.tombstone_digest() + digest);
    unsampled_count_ += count;
    if (unsampled_count_ < run_cost_min_) return;
    unsampled_count_ = 0;
    sampled_keys_.emplace_back(key);
  }

  // Advances `remaining_` over `part`, which is at its near end, unless the response fills up.
  void ReadPart(const KeyRange& part, bool is_before_cached_run) {
    TombstoneRunRecorder recorder(cache_, direction_, run_cost_min_,
                                  direction_.GetNearBoundary(part));
    for (direction_.reverse ? iterator_.SeekBackward(part) : iterator_.Seek(part);
         iterator_.IsValid(); iterator_.Next()) {
      const std::string_view key = iterator_.GetKey();
      // Only a forward scan spans several keyspaces.
      if (storage::ExtractKeyspaceId(key) != request_.keyspace()) {
        recorder.RecordNonTombstone(key, iterator_.GetSkippedCount());
        remaining_.begin = FindNextKeyInKeyspace(key, request_.keyspace());
        return;
      }
      const std::optional<storage::Record> record = storage::DecodeRecord(iterator_.GetValue());
      std::optional<uint64_t> tombstone_hash;
      if (record && record->IsTombstone()) {
        tombstone_hash = storage::ComputeHash(key, storage::ComputeHash(iterator_.GetValue()));
        recorder.RecordTombstone(key, iterator_.GetSkippedCount(), *tombstone_hash);
      } else {
        recorder.RecordNonTombstone(key, iterator_.GetSkippedCount());
      }
      std::string_view encoded_record = iterator_.GetValue();
      if (request_.keys_only() && record && record->has_value && record->intent.empty()) {
        storage::Record without_value = *record;
        without_value.value = without_value.request_log = {};
        encoded_record = record_buffer_ = storage::EncodeRecord(without_value);
      }
      if (!AddRecord(key, encoded_record, tombstone_hash))
        return response_.set_resume_key(std::string(key));
    }
    if (!iterator_.GetStatus().ok()) return;
    recorder.RecordEnd(direction_.GetFarBoundary(part), iterator_.GetSkippedCount(),
                       is_before_cached_run);
    direction_.SetNearBoundary(remaining_, direction_.GetFarBoundary(part));
  }

  // Returns false if a limit excludes the record.
  bool AddRecord(std::string_view key, std::string_view record,
                 std::optional<uint64_t> tombstone_hash) {
    const bool is_omitted = tombstone_hash && digest_range_.Contains(key);
    const bool is_returned =
        !is_omitted && storage::ExtractPartitionKey(key).starts_with(request_.key_prefix());
    const bool is_exempt_from_limits = bytes_ == 0 && request_.must_advance();
    const size_t size = key.size() + record.size() + kScanItemOverheadBytes;
    bytes_ += is_returned ? size : size / kSkippedToReturnedRatio;
    // An omitted tombstone does not end a full page, since it would not if it were in a cached run.
    const bool is_full =
        !is_omitted && std::cmp_greater_equal(response_.keys_size(), request_.items_max());
    if (!is_exempt_from_limits && (bytes_ > request_.bytes_max() || is_full)) return false;
    if (is_omitted) OmitTombstones(1, *tombstone_hash, key);
    if (is_returned) {
      response_.add_keys(key.data(), key.size());
      response_.add_records(record.data(), record.size());
    }
    return true;
  }

  storage::Iterator& iterator_;
  const TombstoneRunCache::Reader& cache_;
  const size_t run_cost_min_;
  const pb::ReplicaScanRequest& request_;
  pb::ReplicaScanResponse& response_;
  const ScanDirection direction_;
  const KeyRange digest_range_;
  KeyRange remaining_;
  size_t bytes_ = 0;
  std::string record_buffer_;
  std::vector<std::string> sampled_keys_;  // Of the omitted tombstones.
  size_t unsampled_count_ = 0;
};

}  // namespace

std::string ExecuteLocalScans(LocalStore& store, const membership::Ring& ring,
                              size_t tombstone_run_cost_min,
                              const std::vector<PendingScan>& scans) {
  std::vector<std::optional<pb::ReplicaScanRequest>> requests;
  KeyRange bounding_range;
  for (const PendingScan& scan : scans) {
    std::optional<pb::ReplicaScanRequest>& request = requests.emplace_back(std::in_place);
    if (!request->ParseFromString(scan.request)) {
      request.reset();
      continue;
    }
    bounding_range = {bounding_range.IsEmpty() ? request->begin()
                                               : std::min(bounding_range.begin, request->begin()),
                      std::max(bounding_range.end, request->end())};
  }
  const storage::LostKeyRanges lost = store.GetLostKeys().GetSnapshot();
  const TombstoneRunCache::Reader cache(
      store.GetTombstoneRuns(), std::move(bounding_range),
      TombstoneRunRecorder::kCostMaxToMinRatio * tombstone_run_cost_min);
  const auto iterator = store.GetReader().MakeIterator(storage::ColumnFamily::kRecords, 0);
  std::string encoded;
  for (const auto& [scan, request] : std::views::zip(scans, requests)) {
    ReplicaReply reply{.code = ReplicaReply::ReplyCode::kNotReady, .id = scan.id};
    pb::ReplicaScanResponse response;
    if (encoded.size() < kReplyBytesMax && request) {
      const bool is_read_ok =
          !lost.items.Overlaps({request->begin(), request->end()}) &&
          LocalScan(*iterator, cache, tombstone_run_cost_min, *request, response).ExecuteScan();
      reply.code = ring.IsKeyspaceDropped(request->keyspace())
                       ? ReplicaReply::ReplyCode::kKeyspaceDropped
                   : is_read_ok ? ReplicaReply::ReplyCode::kOk
                                : ReplicaReply::ReplyCode::kStorageError;
    }
    const std::string page = response.SerializeAsString();
    reply.page = page;
    EncodeBatchEntry(reply, encoded);
  }
  return encoded;
}

}  // namespace gyre::replication
