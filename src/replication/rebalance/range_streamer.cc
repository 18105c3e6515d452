#include "src/replication/rebalance/range_streamer.h"

#include <algorithm>
#include <climits>
#include <ranges>
#include <set>

#include "membership/planner/source_selection.h"
#include "runtime/blocking.h"

namespace gyre::replication {
namespace {

constexpr char kCheckpointKey[] = "copy";
// Overlaps the transfer of one source's page with the write of another's.
constexpr size_t kConcurrentFilesMax = 4;
// A file is ingested at this age regardless of its size, so that a crash or a slow link loses
// little progress.
constexpr Duration kFileAgeMax = 1s;

constexpr size_t kPageBytesMin = size_t{16} << 10;
// Under a rate limit, pages are small enough to keep the transfer rate smooth.
constexpr uint64_t kPagesPerSecondMin = 64;
constexpr Duration kRetryDelay = 500ms;

// Blocks on disk I/O.
absl::Status AddRecords(const pb::RepairScanResponse& page, storage::FileWriter& file) {
  std::string_view encoded = page.records();
  if (storage::ComputeHash(encoded) != page.records_hash())
    return absl::DataLossError("a streamed page of records has a checksum mismatch");
  for (ReplicaRequest write_request; !encoded.empty();) {
    if (!DecodeBatchEntry(encoded, write_request) || write_request.record.empty())
      return absl::DataLossError("a page of records is malformed");
    if (absl::Status status = file.AddRecord(write_request.key, write_request.record); !status.ok())
      return status;
  }
  return absl::OkStatus();
}

}  // namespace

RangeStreamer::RangeStreamer(RingView& view, LocalStore& store, RepairClient& repair_client,
                             const ReplicationOptions& options, membership::RingPtr ring,
                             TransferProgress& progress)
    : view_(view),
      store_(store),
      repair_client_(repair_client),
      options_(options),
      ring_(std::move(ring)),
      progress_(progress),
      page_bytes_(options.page_bytes_max),
      last_refill_time_(view.GetLoop().GetTime()),
      file_semaphore_(view.GetLoop(), kConcurrentFilesMax) {
  for (RangeId range = 0; range < ring_->GetRangeCount(); ++range) {
    if (ring_->IsPendingReplica(view.GetSelfId(), range)) pending_ranges_.push_back(range);
  }
  progress_.BeginEpoch(ring_->GetEpoch(), pending_ranges_.size());
}

Task<bool> RangeStreamer::StreamRanges() {
  if (pending_ranges_.empty()) co_return true;
  while (IsEpochCurrent()) {
    const absl::Status status = co_await ResumeOrDeleteRanges();
    if (status.ok()) break;
    progress_.RecordError(status);
    co_await Sleep(view_.GetLoop(), kRetryDelay);
  }
  while (IsEpochCurrent()) {
    const std::set<RangeId> completed_ranges(checkpoint_.done_ranges().begin(),
                                             checkpoint_.done_ranges().end());
    std::erase_if(pending_ranges_, [&](RangeId range) {
      // If the loss of every old replica has been accepted, the range starts empty.
      return completed_ranges.contains(range) || ring_->GetOldReplicas(range).quorum_size == 0;
    });
    if (pending_ranges_.empty()) co_return true;

    std::vector<Task<bool>> streams;
    for (auto& [source, ranges] : ChooseSources()) {
      streams.push_back(StreamFromSource(source, std::move(ranges)));
    }
    const std::vector<bool> stream_results = co_await WhenAll(streams);
    if (stream_results.empty() || std::ranges::count(stream_results, false) > 0) {
      co_await Sleep(view_.GetLoop(), kRetryDelay);
    }
  }
  co_return false;
}

Task<absl::Status> RangeStreamer::ResumeOrDeleteRanges() {
  std::string bytes;
  const absl::Status status =
      store_.GetReader().ReadValue(storage::ColumnFamily::kMeta, kCheckpointKey, bytes);
  if (!status.ok()) co_return status;
  if (checkpoint_.ParseFromString(bytes) && checkpoint_.epoch() == ring_->GetEpoch()) {
    progress_.RecordProgress(checkpoint_.done_ranges_size(), checkpoint_.bytes());
    co_return absl::OkStatus();
  }
  // Records left from an earlier epoch may have been deleted and purged on the other replicas
  // since.
  checkpoint_.Clear();
  checkpoint_.set_epoch(ring_->GetEpoch());
  co_return co_await store_.DeleteRanges(view_.GetLoop(), pending_ranges_, MakeCheckpointBatch());
}

std::map<NodeId, std::vector<RangeId>> RangeStreamer::ChooseSources() {
  const auto has_no_source = [&](RangeId range) {
    return ring_->GetOldReplicas(range).nodes.empty();
  };
  if (std::ranges::any_of(pending_ranges_, has_no_source)) {
    progress_.RecordError(absl::UnavailableError("no replica of a range still has its data"));
  }
  const auto source_penalty = [&](NodeId id) {
    return view_.IsDead(id) ? INT_MAX : failure_counts_[id];
  };
  return membership::SelectSources(*ring_, pending_ranges_, source_penalty);
}

Task<bool> RangeStreamer::StreamFromSource(NodeId source, std::vector<RangeId> ranges) {
  while (!ranges.empty() && IsEpochCurrent()) {
    const absl::Status status = co_await file_semaphore_.RunWithPermit(StreamFile(source, ranges));
    if (status.ok()) continue;
    progress_.RecordError(status);
    ++failure_counts_[source];
    co_return false;
  }
  co_return true;
}

Task<absl::Status> RangeStreamer::StreamFile(NodeId source, std::vector<RangeId>& ranges) {
  pb::RepairScanRequest request = BuildScanRequest(ranges);
  PendingSstFile file{store_.MakeFileWriter()};
  const Time file_deadline = view_.GetLoop().GetTime() + kFileAgeMax;
  do {
    co_await WaitForRateLimit();
    if (!IsEpochCurrent()) co_return absl::OkStatus();
    const absl::Status status = co_await StreamPage(source, request, file);
    if (!status.ok()) co_return status;
  } while (!request.resume_key().empty() && file.bytes < options_.file_bytes_max &&
           view_.GetLoop().GetTime() < file_deadline);
  if (absl::Status status = co_await view_.SaveRetentionFloor(); !status.ok()) co_return status;
  if (absl::Status status = co_await IngestFile(file); !status.ok()) co_return status;

  const bool is_last_page = request.resume_key().empty();
  const RangeId partial_range =
      is_last_page ? ring_->GetRangeCount()
                   : storage::GetRangeId(request.resume_key(), ring_->GetRangeCount());
  const auto completed_count =
      std::ranges::lower_bound(request.ranges(), partial_range) - request.ranges().begin();
  checkpoint_.mutable_done_ranges()->Add(ranges.begin(), ranges.begin() + completed_count);
  checkpoint_.mutable_resume_keys()->erase(ranges[0]);
  if (!is_last_page) (*checkpoint_.mutable_resume_keys())[partial_range] = request.resume_key();
  checkpoint_.set_bytes(checkpoint_.bytes() + file.bytes);
  ranges.erase(ranges.begin(), ranges.begin() + completed_count);
  progress_.RecordProgress(completed_count, file.bytes);
  co_return co_await store_.CommitBatch(view_.GetLoop(), MakeCheckpointBatch());
}

pb::RepairScanRequest RangeStreamer::BuildScanRequest(const std::vector<RangeId>& ranges) const {
  pb::RepairScanRequest request;
  request.set_mode(pb::RepairScanRequest::RECORDS);
  request.set_epoch(ring_->GetEpoch());
  request.set_max_hlc(UINT64_MAX);
  // A request has a single resume key, so a partly copied range can only be its first range.
  const auto& resume_keys = checkpoint_.resume_keys();
  if (resume_keys.contains(ranges[0])) request.set_resume_key(resume_keys.at(ranges[0]));
  for (const RangeId range : std::views::take(ranges, options_.ranges_per_chunk)) {
    if (range != ranges[0] && resume_keys.contains(range)) break;
    request.add_ranges(range);
    request.add_after_hlc(0);
  }
  return request;
}

Task<absl::Status> RangeStreamer::StreamPage(NodeId source, pb::RepairScanRequest& request,
                                             PendingSstFile& file) {
  const uint64_t bytes_per_second = view_.GetRing()->GetState().transfer_bytes_per_second();
  request.set_bytes_max(
      std::min(page_bytes_, bytes_per_second == 0
                                ? SIZE_MAX
                                : std::max(bytes_per_second / kPagesPerSecondMin, kPageBytesMin)));
  const absl::StatusOr<pb::RepairScanResponse> page =
      co_await repair_client_.RequestScan(source, request);
  // Shrink the page after a timeout: on a slow link, only a smaller one arrives in time.
  page_bytes_ = absl::IsDeadlineExceeded(page.status())
                    ? std::min(page_bytes_, std::max(page_bytes_ / 4, kPageBytesMin))
                    : std::min(page_bytes_ + page_bytes_ / 4, options_.page_bytes_max);
  if (!page.ok()) co_return page.status();

  rate_limit_deficit_bytes_ += page->records().size();
  file.bytes += page->records().size();
  for (const pb::RepairScanResponse::Range& range : page->ranges()) {
    if (range.range() < ring_->GetRangeCount())
      file.repaired_watermarks[range.range()] = range.repaired_watermark();
  }
  request.set_resume_key(page->resume_key());
  co_return co_await RunBlocking(view_.GetLoop(), WorkClass::kBackgroundIo,
                                 [&] { return AddRecords(*page, *file.writer); });
}

Task<absl::Status> RangeStreamer::IngestFile(const PendingSstFile& file) {
  if (file.bytes > 0) {
    // The responses have advanced the hybrid logical clock past the records. The clock must be
    // durable before the records are.
    storage::WriteBatch batch;
    batch.AdvanceClock(repair_client_.GetClockTime());
    absl::Status status = co_await store_.CommitBatch(view_.GetLoop(), std::move(batch));
    if (!status.ok()) co_return status;
    status = co_await store_.IngestFile(
        view_.GetLoop(), *file.writer,
        std::ranges::to<std::vector>(std::views::keys(file.repaired_watermarks)));
    if (!status.ok()) co_return status;
  }
  std::vector<Task<absl::Status>> watermark_updates;
  for (const auto& [range, repaired_watermark] : file.repaired_watermarks) {
    if (repaired_watermark != 0)
      watermark_updates.push_back(AdvanceRepairedWatermark(range, repaired_watermark));
  }
  const std::vector<absl::Status> results = co_await WhenAll(watermark_updates);
  absl::Status status;
  for (const absl::Status& result : results) status.Update(result);
  co_return status;
}

Task<absl::Status> RangeStreamer::AdvanceRepairedWatermark(RangeId range,
                                                           uint64_t repaired_watermark) {
  const ReplicaRequest request{.opcode = ReplicaRequest::Opcode::kAdvanceRepairedWatermark,
                               .range = range,
                               .bound = repaired_watermark};
  const membership::ReplicaSet self{view_.GetSelfId()};
  const QuorumResult quorum_result =
      co_await repair_client_.SendToAll(request, self, ring_->GetEpoch());
  co_return quorum_result.status;
}

Task<> RangeStreamer::WaitForRateLimit() {
  while (IsEpochCurrent()) {
    const double bytes_per_micro = view_.GetRing()->GetState().transfer_bytes_per_second() / 1e6;
    const Time now = view_.GetLoop().GetTime();
    rate_limit_deficit_bytes_ -=
        bytes_per_micro * (now - std::exchange(last_refill_time_, now)).count();
    if (bytes_per_micro == 0 || rate_limit_deficit_bytes_ <= 0) break;
    co_await view_.WaitForRingChange(
        Duration(1 + static_cast<int64_t>(rate_limit_deficit_bytes_ / bytes_per_micro)));
  }
  rate_limit_deficit_bytes_ = 0;
}

storage::WriteBatch RangeStreamer::MakeCheckpointBatch() const {
  storage::WriteBatch batch;
  batch.Put(storage::ColumnFamily::kMeta, kCheckpointKey, checkpoint_.SerializeAsString());
  return batch;
}

}  // namespace gyre::replication
