#include "src/replication/replica/replica.h"

#include <algorithm>
#include <array>

#include "runtime/blocking.h"
#include "src/replication/encoding.h"
#include "src/replication/request_log.h"

namespace gyre::replication {
namespace {

using Opcode = ReplicaRequest::Opcode;
using ReplyCode = ReplicaReply::ReplyCode;
using storage::ColumnFamily;

constexpr size_t kFutureEpochBytesMax = size_t{4} << 20;
constexpr size_t kFutureEpochBatchOverheadBytes = 256;
constexpr size_t kConcurrentScanBatchesMax = 8;
constexpr size_t kPrefetchChunkSize = 32;

}  // namespace

Replica::Replica(Loop& loop, LocalStore& store, messaging::HybridLogicalClock& clock,
                 messaging::MessageSender& message_sender, const ReplicationOptions& options,
                 std::atomic<uint64_t>& request_count)
    : loop_(loop),
      store_(store),
      watermarks_(store.GetWatermarks()),
      lost_keys_(store.GetLostKeys()),
      clock_(clock),
      message_sender_(message_sender),
      options_(options),
      request_count_(request_count),

      write_queue_(loop, store, options),
      ranges_(store.GetRangeCount(), {.blind_write_threshold = store.GetReader().GetClock()}),
      max_timestamp_by_hash_(options.timestamp_slot_count) {
  for (RangeId range = 0; range < ranges_.size(); ++range)
    ranges_[range].durable_low_watermark = watermarks_[range].low_watermark;
}

void Replica::UpdateRing(membership::RingPtr ring, bool has_current_data) {
  const bool is_same_epoch = ring_ != nullptr && ring_->GetEpoch() == ring->GetEpoch();
  ring_ = std::move(ring);
  if (is_same_epoch) return;
  for (RangeId range = 0; range < ranges_.size(); ++range) {
    ranges_[range].is_voter = has_current_data && ring_->GetCurrentLayout().IsReplica(
                                                      message_sender_.GetSelf().id(), range);
  }
  future_epoch_bytes_ = 0;
  for (FutureEpochBatch& future_batch : std::exchange(future_epoch_batches_, {}))
    HandleRequests(future_batch.from, std::move(future_batch.requests));
}

void Replica::HandleRequests(NodeId from, pb::ItemBatch requests) {
  if (requests.epoch() == ring_->GetEpoch()) {
    ProcessBatch(from, requests);
  } else if (requests.epoch() < ring_->GetEpoch()) {
    // The envelope header makes the sender fetch the newer ring.
    message_sender_.Send(from, pb::Envelope());
  } else if (future_epoch_bytes_ < kFutureEpochBytesMax) {
    future_epoch_bytes_ += requests.payload().size() + kFutureEpochBatchOverheadBytes;
    future_epoch_batches_.push_back({from, std::move(requests)});
  }
}

void Replica::ProcessBatch(NodeId from, pb::ItemBatch& requests) {
  std::vector<PendingScan> scans;
  std::string immediate_replies;
  std::string durable_replies;
  bool has_reads = false;
  const auto process_request = [&](const ReplicaRequest& request) {
    has_reads |= request.opcode == Opcode::kRead || request.opcode == Opcode::kScan;
    const RangeId range = request.ComputeRangeId(*ring_);
    const bool has_capacity = immediate_replies.size() + durable_replies.size() < kReplyBytesMax;
    ReplicaReply reply{.code = ReplyCode::kNotReady};
    if (has_capacity && range < ranges_.size()) reply = HandleRequest(request, range);
    reply.id = request.id;
    if (request.opcode == Opcode::kScan && reply.code == ReplyCode::kOk) {
      return scans.push_back({request.id, std::string(request.key)});
    }
    // The other replies report only state that is already durable, or no state.
    const bool needs_sync = request.opcode != Opcode::kGetClock &&
                            request.opcode != Opcode::kRead &&
                            (reply.code == ReplyCode::kOk || reply.code == ReplyCode::kRejected);
    EncodeBatchEntry(reply, needs_sync ? durable_replies : immediate_replies);
  };

  std::string_view encoded = requests.payload();
  std::array<ReplicaRequest, kPrefetchChunkSize> chunk;
  for (size_t chunk_size = chunk.size(); chunk_size == chunk.size(); request_count_ += chunk_size) {
    for (chunk_size = 0; chunk_size < chunk.size() && DecodeBatchEntry(encoded, chunk[chunk_size]);)
      ++chunk_size;
    PrefetchState({chunk.data(), chunk_size});
    std::for_each_n(chunk.begin(), chunk_size, process_request);
  }
  if (has_reads) store_.RecordReadBatch();
  clock_.Observe(max_hlc_);
  SendReplies(from, requests, std::move(immediate_replies), /*wait_until_durable=*/false);
  SendReplies(from, requests, std::move(durable_replies), /*wait_until_durable=*/true);
  if (!scans.empty()) scan_tasks_.Spawn(ServeScans(from, std::move(requests), std::move(scans)));
}

// CPU cache misses dominate the cost of a request, and prefetching overlaps them.
void Replica::PrefetchState(std::span<const ReplicaRequest> requests) {
  for (const ReplicaRequest& request : requests) {
    const RangeId range = request.ComputeRangeId(*ring_);
    if (range >= ranges_.size()) continue;
    __builtin_prefetch(&ranges_[range]);
    if (request.opcode != Opcode::kRead) __builtin_prefetch(&watermarks_[range]);
    if (request.opcode == Opcode::kWrite) {
      __builtin_prefetch(&GetMaxTimestampByHash(request.key));
    } else if (request.IsItemRequest()) {
      write_queue_.PrefetchIndex(range, storage::ComputeHash(request.key));
    }
  }
  for (const ReplicaRequest& request : requests) {
    if (request.IsItemRequest() && request.opcode != Opcode::kWrite)
      write_queue_.PrefetchRow(storage::ComputeHash(request.key));
  }
}

Task<> Replica::ServeScans(NodeId from, pb::ItemBatch requests, std::vector<PendingScan> scans) {
  requests.clear_payload();
  const membership::RingPtr ring = ring_;
  ++running_scan_batch_count_;
  std::string encoded = co_await RunBlocking(loop_, WorkClass::kClientRead, [&] {
    return ExecuteLocalScans(store_, *ring, options_.tombstone_run_cost_min, scans);
  });
  --running_scan_batch_count_;
  // Under a newer ring, the ranges may have been deleted during the scan.
  if (ring_ == ring) SendReplies(from, requests, std::move(encoded), /*wait_until_durable=*/false);
}

void Replica::SendReplies(NodeId to, const pb::ItemBatch& requests, std::string encoded,
                          bool wait_until_durable) {
  const size_t bytes = encoded.size();
  if (bytes == 0) return;
  pb::Envelope envelope;
  pb::ItemBatch& replies = *envelope.mutable_replies();
  replies.set_epoch(requests.epoch());
  replies.set_instance_nonce(requests.instance_nonce());
  replies.set_loop_index(requests.loop_index());
  replies.set_wall_time_micros(loop_.GetWallTimeMicros());
  replies.set_payload(std::move(encoded));
  if (wait_until_durable) {
    write_queue_.RunWhenDurable(bytes, [this, to, envelope = std::move(envelope)]() mutable {
      message_sender_.Send(to, std::move(envelope));
    });
  } else {
    message_sender_.Send(to, std::move(envelope));
  }
}

ReplicaReply Replica::HandleRequest(const ReplicaRequest& request, RangeId range) {
  if (request.opcode == Opcode::kUnsupported) return {.code = ReplyCode::kUnsupported};
  const bool is_allowed_for_non_voter = request.opcode == Opcode::kAdvanceRepairedWatermark ||
                                        request.opcode == Opcode::kActivateRange ||
                                        request.opcode == Opcode::kRestore ||
                                        request.opcode == Opcode::kInstallRequestLog;
  if (!ranges_[range].is_voter && !is_allowed_for_non_voter) return {.code = ReplyCode::kNotReady};

  if (request.opcode == Opcode::kScan) {
    return {.code = running_scan_batch_count_ < kConcurrentScanBatchesMax ? ReplyCode::kOk
                                                                          : ReplyCode::kNotReady};
  }
  if (request.IsItemRequest() &&
      ring_->IsKeyspaceDropped(storage::ExtractKeyspaceId(request.key))) {
    return {.code = ReplyCode::kKeyspaceDropped};
  }
  if (request.IsItemRequest() && request.opcode != Opcode::kInstallRequestLog &&
      lost_keys_.ContainsKey(request.key) != (request.opcode == Opcode::kRestore)) {
    return {.code = ReplyCode::kStorageError};
  }
  if (request.opcode == Opcode::kRead) {
    const auto record = write_queue_.ReadDurableRecord(range, request.key);
    if (!record) return {.code = ReplyCode::kStorageError};
    const bool has_watermark = (request.bound & ReplicaRequest::kReturnLowWatermark) != 0;
    return {.low_watermark = has_watermark ? ranges_[range].durable_low_watermark : 0,
            .record = *record};
  }
  // A put starts with kGetClock, so failing that request too guarantees that the put is not
  // applied.
  if (!write_queue_.IsWritable() || (request.WillStoreValue() && store_.GetReader().IsDiskFull()))
    return {.code = ReplyCode::kStorageError};
  if (write_queue_.GetUnsyncedBytes() > options_.unsynced_bytes_max)
    return {.code = ReplyCode::kNotReady};

  if (!request.record.empty() && storage::IsInKeyspace(request.key, storage::kResultKeyspace))
    return MergeResultRow(request, range);
  if (request.opcode == Opcode::kWrite) return HandleWrite(request, range);
  if (!HasSpaceFor(request, range)) return {.code = ReplyCode::kStorageError};
  if (request.opcode == Opcode::kRestore) return HandleRestore(request, range);
  if (request.IsItemRequest()) return HandleAcceptorRequest(request, range);
  if (request.opcode != Opcode::kGetClock) UpdateWatermarks(request, range);
  return {.low_watermark = watermarks_[range].low_watermark};
}

ReplicaReply Replica::HandleWrite(const ReplicaRequest& request, RangeId range) {
  const storage::Record record = storage::DecodeTrustedRecord(request.record);
  if (!delay_end_times_.empty() && IsDelayed(request.key, record))
    return {.code = ReplyCode::kNotReady};
  const Timestamp timestamp = record.timestamp;
  const uint64_t low_watermark = watermarks_[range].low_watermark;
  std::optional<StoredItem> item;
  // Blind write: above all three bounds, a plain write is the newest and violates no promise, so
  // the item is not read.
  if (!record.request_log.empty() ||
      timestamp.hlc <= std::max({GetMaxTimestampByHash(request.key),
                                 ranges_[range].blind_write_threshold, low_watermark})) {
    item = LoadItem(range, request.key);
    if (!item) return {.code = ReplyCode::kStorageError};
    if (timestamp != item->record.timestamp &&
        (timestamp < item->promise || timestamp.hlc <= low_watermark))
      return {.code = ReplyCode::kRejected};
  }
  if (!item || timestamp > item->record.timestamp) {
    if (!HasSpaceFor(request, range)) return {.code = ReplyCode::kStorageError};
    EnqueuePut(ColumnFamily::kRecords, range, request.key, request.record, timestamp.hlc);
  }
  // The write is acknowledged even if a newer record hides it, so its updates count as applied.
  if (item) AdoptEmbeddedLog(range, request.key, *item, record);
  return {};
}

ReplicaReply Replica::HandleAcceptorRequest(const ReplicaRequest& request, RangeId range) {
  std::optional<StoredItem> item = LoadItem(range, request.key);
  if (!item) return {.code = ReplyCode::kStorageError};
  const uint64_t low_watermark = watermarks_[range].low_watermark;
  const Timestamp ballot = request.timestamp;
  const auto store_promise = [&] {
    item->promise = ballot;
    StorePromiseRow(range, request.key, *item);
  };

  if (request.IsPrepare()) {
    if (ballot < item->promise || ballot <= item->record.timestamp || ballot.hlc <= low_watermark) {
      return {.code = ReplyCode::kRejected};
    }
    AdoptEmbeddedLog(range, request.key, *item,
                     item->record);  // A streamed record has not had that.
    if (ballot > item->promise) store_promise();
    if ((request.bound & ReplicaRequest::kDelayPlainWrites) != 0) DelayPlainWrites(request.key);
  } else if (request.opcode == Opcode::kInstallAcceptorState) {
    if (ballot > item->promise && ballot.hlc > low_watermark) store_promise();
    const storage::Record offered_record = storage::DecodeTrustedRecord(request.record);
    const Timestamp offered_timestamp = offered_record.timestamp;
    if (offered_timestamp > item->record.timestamp) {
      EnqueuePut(ColumnFamily::kRecords, range, request.key, request.record, offered_timestamp.hlc);
    }
    AdoptEmbeddedLog(range, request.key, *item, offered_record);
  } else if (request.opcode == Opcode::kInstallRequestLog) {
    AdoptRequestLog(range, request.key, *item, request.argument);
  } else if (request.opcode == Opcode::kPurgeTombstone || request.opcode == Opcode::kPurgePromise) {
    if (item->promise != Timestamp() && item->promise.hlc <= request.bound)
      PurgePromiseRow(range, request.key, *item);
    if (request.opcode == Opcode::kPurgeTombstone && !item->encoded_record.empty() &&
        item->record.IsTombstone() && item->record.timestamp.hlc <= request.bound) {
      write_queue_.GetOpenBatch().Delete(ColumnFamily::kRecords, request.key);
    }
    return {};
  }
  const auto page = BuildLogPage(request, range, *item);
  // Read again: the record may have changed, or the batch may have reallocated its buffer.
  const auto record = write_queue_.ReadLatestRecord(range, request.key);
  if (!page || !record) return {.code = ReplyCode::kStorageError};
  return {
      .low_watermark = low_watermark, .promise = item->promise, .record = *record, .page = *page};
}

// The local record may be older than the lost one, or may have been deleted and purged since. It is
// kept only if it is newer than `request.record` and above `request.bound`.
ReplicaReply Replica::HandleRestore(const ReplicaRequest& request, RangeId range) {
  std::optional<StoredItem> local_item = LoadItem(range, request.key);
  if (!local_item) return {.code = ReplyCode::kStorageError};
  const Timestamp local_timestamp = local_item->record.timestamp;
  const uint64_t low_watermark = watermarks_[range].low_watermark;
  const storage::Record record = storage::DecodeTrustedRecord(request.record);
  const bool is_local_kept =
      local_timestamp > record.timestamp && local_timestamp.hlc > request.bound;
  const bool has_promise_row = local_item->promise != Timestamp();
  if (!is_local_kept) local_item->request_log.clear();  // It may be as stale as the record.
  local_item->promise = std::max(local_item->promise, request.timestamp);
  if (local_item->promise.hlc > low_watermark || !local_item->request_log.empty()) {
    StorePromiseRow(range, request.key, *local_item);
  } else if (has_promise_row) {
    write_queue_.GetOpenBatch().Delete(ColumnFamily::kPromises, request.key);
  }
  if (is_local_kept) return {};
  // Tombstone garbage collection may be purging this tombstone from the sources, and would not
  // revisit the local copy.
  const bool is_purgeable =
      ring_->IsStable() && record.IsTombstone() && record.timestamp.hlc <= low_watermark;
  if (request.record.empty() || is_purgeable) {
    write_queue_.GetOpenBatch().Delete(ColumnFamily::kRecords, request.key);
  } else {
    EnqueuePut(ColumnFamily::kRecords, range, request.key, request.record, record.timestamp.hlc);
  }
  return {};
}

void Replica::UpdateWatermarks(const ReplicaRequest& request, RangeId range) {
  RangeWatermarks& watermarks = watermarks_[range];
  AdvanceWatermark(watermarks.low_watermark, request.bound);
  max_hlc_ = std::max(max_hlc_, request.bound);
  if (request.opcode == Opcode::kAdvanceRepairedWatermark)
    AdvanceWatermark(watermarks.repaired_watermark, request.bound);
  if (request.opcode == Opcode::kActivateRange) {
    // The timestamp's HLC is the node's clock, which by now is at least that of every ingested
    // record.
    const uint64_t clock = request.timestamp.hlc;
    write_queue_.GetOpenBatch().AdvanceClock(clock);

    AdvanceWatermark(watermarks.high_watermark, clock);
    ranges_[range].is_voter = true;
    ranges_[range].blind_write_threshold = std::max(ranges_[range].blind_write_threshold, clock);
  }
  SaveWatermarks(range, watermarks, write_queue_.GetOpenBatch());
  write_queue_.RunWhenDurable(0, [this, range, hlc = watermarks.low_watermark.load()] {
    ranges_[range].durable_low_watermark = hlc;
  });
}

// The rewrite of an unchanged value, as by a failed condition, does not add to the live data. Nor
// does the end of a transaction, without which its items could not be read.
bool Replica::HasSpaceFor(const ReplicaRequest& request, RangeId range) {
  if (store_.GetReader().GetDiskSpace() != storage::DiskSpace::kReserveOnly) return true;
  const storage::Record record = storage::DecodeTrustedRecord(request.record);
  if (!record.has_value || storage::IsSystemKey(request.key)) return true;
  const std::optional<StoredItem> item = LoadItem(range, request.key);
  return item && (item->record.version == record.version || !item->record.intent.empty());
}

std::optional<Replica::StoredItem> Replica::LoadItem(RangeId range, std::string_view key) {
  std::optional<std::string_view> row = write_queue_.ReadLatestPromiseRow(key);
  const std::optional<std::string_view> bytes = write_queue_.ReadLatestRecord(range, key);
  Timestamp promise;
  if (!row || !bytes ||
      !(row->empty() || (ConsumeTimestamp(*row, promise) && DecodeRequestLog(*row))))
    return std::nullopt;
  return StoredItem{promise, std::string(*row), *bytes, storage::DecodeTrustedRecord(*bytes)};
}

void Replica::EnqueuePut(ColumnFamily column_family, RangeId range, std::string_view key,
                         std::string_view value, uint64_t hlc) {
  storage::WriteBatch& batch = write_queue_.GetOpenBatch();
  batch.Put(column_family, key, value);
  batch.AdvanceClock(hlc);
  uint64_t& slot = GetMaxTimestampByHash(key);
  slot = std::max(slot, hlc);
  AdvanceWatermark(watermarks_[range].high_watermark, hlc);
  max_hlc_ = std::max(max_hlc_, hlc);
}

uint64_t& Replica::GetMaxTimestampByHash(std::string_view key) {
  return max_timestamp_by_hash_[storage::ComputeHash(key) & (max_timestamp_by_hash_.size() - 1)];
}

}  // namespace gyre::replication
