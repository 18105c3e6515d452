#include "src/replication/repair/repair_scan_handler.h"

#include <algorithm>
#include <map>

#include "runtime/blocking.h"
#include "runtime/format.h"
#include "src/replication/intent.h"

namespace gyre::replication {
namespace {

using storage::ColumnFamily;

constexpr size_t kConcurrentScansMax = 2;
constexpr size_t kQueuedScansMax = 64;
constexpr Duration kFenceTimeout = 1s;
constexpr size_t kIteratorsMax = 8;
// A page also ends once this many times `bytes_max` has been read, which bounds its latency.
constexpr size_t kReadToReturnedRatio = 128;
constexpr size_t kReadOverheadBytes = 200;
constexpr size_t kListEntryOverheadBytes = 20;

storage::KeyRange GetScannedKeyRange(const pb::RepairScanRequest& request, RangeId range,
                                     uint32_t range_count) {
  const storage::KeyRange key_range = storage::MakeTokenKeyRange(range, range_count);
  return key_range.Intersect(
      {request.resume_key(), request.end().empty() ? key_range.end : request.end()});
}

bool OverlapsLostKeyRange(const pb::RepairScanRequest& request, const LocalStore& store) {
  if (store.GetLostKeys().IsEmpty()) return false;
  const storage::LostKeyRanges lost = store.GetLostKeys().GetSnapshot();
  return std::ranges::any_of(request.ranges(), [&](RangeId range) {
    return lost.items.Overlaps(GetScannedKeyRange(request, range, store.GetRangeCount()));
  });
}

// Builds one page. Runs on a worker thread.
class RepairPageBuilder {
 public:
  RepairPageBuilder(storage::StoreReader& store, const membership::Ring& ring,
                    const WatermarkTable& watermarks, const pb::RepairScanRequest& request)
      : store_(store),
        ring_(ring),
        watermarks_(watermarks),
        request_(request),
        promise_iterator_(store.MakeIterator(ColumnFamily::kPromises, 0)),
        is_streaming_(request.mode() == pb::RepairScanRequest::RECORDS) {}

  absl::StatusOr<pb::RepairScanResponse> BuildPage() {
    if (is_streaming_) response_.mutable_records()->reserve(request_.bytes_max() / 8 * 9);
    for (int i = 0; i < request_.ranges_size() && response_.resume_key().empty(); ++i) {
      if (absl::Status status = AddRange(request_.ranges(i), request_.after_hlc(i)); !status.ok()) {
        return status;
      }
    }
    if (is_streaming_) response_.set_records_hash(storage::ComputeHash(response_.records()));
    return std::move(response_);
  }

 private:
  absl::Status AddRange(RangeId range, uint64_t after_hlc) {
    const storage::KeyRange key_range = GetScannedKeyRange(request_, range, watermarks_.size());
    if (key_range.IsEmpty() || (!is_streaming_ && watermarks_[range].high_watermark <= after_hlc)) {
      return absl::OkStatus();
    }
    pb::RepairScanResponse::Range summary;
    summary.set_range(range);
    if (is_streaming_) summary.set_repaired_watermark(watermarks_[range].repaired_watermark);
    if (absl::Status status = ScanKeyRange(key_range, after_hlc, summary); !status.ok())
      return status;
    if (request_.mode() != pb::RepairScanRequest::LIST)
      *response_.add_ranges() = std::move(summary);
    return absl::OkStatus();
  }

  // Merges the record and promise iterators in key order.
  absl::Status ScanKeyRange(const storage::KeyRange& key_range, uint64_t after_hlc,
                            pb::RepairScanResponse::Range& summary) {
    const auto is_in_hlc_interval = [&](Timestamp timestamp) {
      return timestamp.hlc > after_hlc && timestamp.hlc <= request_.max_hlc();
    };
    storage::Iterator& record_iterator = GetRecordIterator(after_hlc);
    record_iterator.Seek(key_range);
    promise_iterator_->Seek(key_range);
    while (record_iterator.IsValid() || promise_iterator_->IsValid()) {
      const bool at_record =
          record_iterator.IsValid() && (!promise_iterator_->IsValid() ||
                                        record_iterator.GetKey() <= promise_iterator_->GetKey());
      const std::string_view key =
          at_record ? record_iterator.GetKey() : promise_iterator_->GetKey();
      const bool at_promise = promise_iterator_->IsValid() && promise_iterator_->GetKey() == key;
      if (IsPageFull()) {
        response_.set_resume_key(std::string(key));
        break;
      }
      std::string_view bytes = at_record ? record_iterator.GetValue() : "";
      const std::optional<storage::Record> record = storage::DecodeRecord(bytes);
      const std::optional<Timestamp> promise = storage::DecodeTimestamp(
          at_promise ? promise_iterator_->GetValue().substr(0, sizeof(Timestamp)) : "");
      if (!record || !promise) return absl::DataLossError("a stored record is malformed");
      read_bytes_ += key.size() + bytes.size() + kReadOverheadBytes;

      if (!is_in_hlc_interval(record->timestamp)) bytes = {};
      AddItem(key, bytes, record->has_value && !IsTransactionUnfinished(key, *record),
              is_in_hlc_interval(*promise), summary);
      if (at_record) record_iterator.Next();
      if (at_promise) promise_iterator_->Next();
    }
    return record_iterator.GetStatus().ok() ? promise_iterator_->GetStatus()
                                            : record_iterator.GetStatus();
  }

  void AddItem(std::string_view key, std::string_view record, bool is_settled_value,
               bool has_promise, pb::RepairScanResponse::Range& summary) {
    if (ring_.IsKeyspaceDropped(storage::ExtractKeyspaceId(key))) return;
    if (record.empty() && (!has_promise || is_streaming_)) return;
    if (is_streaming_) {
      EncodeBatchEntry(MakeWriteRequest(key, record), *response_.mutable_records());
      returned_bytes_ = response_.records().size();
      return;
    }
    const uint64_t hash =
        record.empty() ? 0 : storage::ComputeHash(record, storage::ComputeHash(key));
    const bool is_tombstone = !record.empty() && !is_settled_value;
    summary.set_digest(summary.digest() + hash);
    if (is_tombstone) summary.set_has_tombstones(true);
    if (has_promise) summary.set_has_promises(true);
    if (request_.mode() == pb::RepairScanRequest::LIST) {
      returned_bytes_ += key.size() + kListEntryOverheadBytes;
      pb::RepairScanResponse::Item& item = *response_.add_items();
      item.set_key(std::string(key));
      item.set_hash(hash);
      item.set_size(record.size());
      item.set_is_tombstone(is_tombstone);
      item.set_has_promise(has_promise);
    }
  }

  bool IsPageFull() const {
    return returned_bytes_ >= request_.bytes_max() ||
           read_bytes_ / kReadToReturnedRatio >= request_.bytes_max();
  }

  // Ranges with the same `after_hlc`, from the same garbage collection pass, share an iterator.
  storage::Iterator& GetRecordIterator(uint64_t after_hlc) {
    if (record_iterators_.size() >= kIteratorsMax && !record_iterators_.contains(after_hlc))
      record_iterators_.clear();
    std::unique_ptr<storage::Iterator>& iterator = record_iterators_[after_hlc];
    if (iterator == nullptr) iterator = store_.MakeIterator(ColumnFamily::kRecords, after_hlc);
    return *iterator;
  }

  storage::StoreReader& store_;
  const membership::Ring& ring_;
  const WatermarkTable& watermarks_;
  const pb::RepairScanRequest& request_;
  std::map<uint64_t, std::unique_ptr<storage::Iterator>> record_iterators_;
  const std::unique_ptr<storage::Iterator> promise_iterator_;
  const bool is_streaming_;
  pb::RepairScanResponse response_;
  size_t read_bytes_ = 0;
  size_t returned_bytes_ = 0;
};

bool IsWellFormed(const pb::RepairScanRequest& request, uint32_t range_count) {
  const auto& range_ids = request.ranges();
  return request.after_hlc_size() == range_ids.size() && request.bytes_max() > 0 &&
         std::ranges::adjacent_find(range_ids, std::greater_equal()) == range_ids.end() &&
         std::ranges::all_of(range_ids, [&](RangeId range) { return range < range_count; });
}

}  // namespace

RepairScanHandler::RepairScanHandler(RingView& view, LocalStore& store,
                                     const ReplicationOptions& options)
    : view_(view),
      store_(store),
      options_(options),
      scan_semaphore_(view.GetLoop(), kConcurrentScansMax) {}

Task<absl::StatusOr<pb::RepairScanResponse>> RepairScanHandler::HandleScan(
    NodeId from, pb::RepairScanRequest request) {
  if (!IsWellFormed(request, store_.GetRangeCount())) {
    co_return absl::InvalidArgumentError("the repair scan request is malformed");
  }
  const Time deadline = view_.GetLoop().GetTime() + kFenceTimeout;
  while (view_.GetFencedEpoch() < request.epoch()) {
    if (view_.GetLoop().GetTime() >= deadline) {
      co_return absl::UnavailableError(
          FormatText("repair scan rejected: the request has epoch {}, and the node is at epoch {}",
                     request.epoch(), view_.GetFencedEpoch()));
    }
    co_await view_.WaitForRingChange(kFenceTimeout);
  }
  // A discarded store must not be mistaken for an empty replica. Only its own node may scan it,
  // during catch-up or a restore.
  const membership::RingPtr ring = view_.GetRing();
  const bool is_catching_up =
      from == view_.GetSelfId() && ring->IsJointQuorum() && view_.IsMemberOf(ring->GetNextLayout());
  // Only LostKeyRestorer sets `end`. It must see the surviving records of a lost key range to
  // replace them.
  const bool is_restoring = from == view_.GetSelfId() && !request.end().empty();
  if (!view_.IsMemberOf(ring->GetCurrentLayout()) && !is_catching_up && !is_restoring) {
    co_return absl::UnavailableError(
        "repair scan rejected: the node has discarded its store and is not yet rebuilt");
  }
  if (!is_restoring && OverlapsLostKeyRange(request, store_)) {
    co_return absl::UnavailableError(
        "repair scan rejected: the node has lost some of the requested keys to corruption");
  }
  if (scan_semaphore_.CountWaiters() >= kQueuedScansMax) {
    co_return absl::ResourceExhaustedError(
        FormatText("repair scan rejected: {} scans are queued, and the limit is {}",
                   scan_semaphore_.CountWaiters(), kQueuedScansMax));
  }

  request.set_bytes_max(std::min<uint64_t>(request.bytes_max(), options_.page_bytes_max));
  const auto build_page = [&] {
    return RepairPageBuilder(store_.GetReader(), *ring, store_.GetWatermarks(), request)
        .BuildPage();
  };
  absl::StatusOr<pb::RepairScanResponse> page = co_await scan_semaphore_.RunWithPermit(
      RunBlocking(view_.GetLoop(), WorkClass::kBackgroundIo, build_page));
  // Under a newer ring, the ranges may have been deleted during the scan.
  if (view_.GetRing()->GetEpoch() != request.epoch())
    co_return absl::CancelledError("the ring changed");
  co_return page;
}

}  // namespace gyre::replication
