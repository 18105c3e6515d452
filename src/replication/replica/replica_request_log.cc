// The part of Replica that stores request logs and result rows, and delays plain writes.

#include <algorithm>

#include "src/api/request_id.h"
#include "src/replication/encoding.h"
#include "src/replication/replica/replica.h"
#include "src/replication/request_log.h"

namespace gyre::replication {
namespace {

using ReplyCode = ReplicaReply::ReplyCode;
using storage::ColumnFamily;

constexpr Duration kPlainWriteDelay = 20ms;

}  // namespace

// Garbage collection and catch-up visit only what is above the repaired watermark, which a
// collection in progress may advance to the low watermark. So a row is always stored above that.
void Replica::StorePromiseRow(RangeId range, std::string_view key, const StoredItem& item) {
  const Timestamp promise = std::max(item.promise, Timestamp{watermarks_[range].low_watermark + 1});
  EnqueuePut(ColumnFamily::kPromises, range, key,
             storage::EncodeTimestamp(promise).append(item.request_log), promise.hlc);
}

void Replica::AdoptRequestLog(RangeId range, std::string_view key, StoredItem& item,
                              std::string_view log) {
  const Timestamp ballot = ExtractLogBallot(log);
  if (ballot <= ExtractLogBallot(item.request_log)) return;
  item.request_log = log;
  item.promise = std::max(item.promise, ballot);
  StorePromiseRow(range, key, item);
  StoreResultRows(range, key, DecodeRequestLog(item.request_log)->decided, ballot);
}

void Replica::AdoptEmbeddedLog(RangeId range, std::string_view key, StoredItem& item,
                               const storage::Record& record) {
  if (record.timestamp.hlc > watermarks_[range].repaired_watermark)
    AdoptRequestLog(range, key, item, record.request_log);
}

// The collector has seen the same log on every replica, so its tentative entries are decided too.
void Replica::PurgePromiseRow(RangeId range, std::string_view key, const StoredItem& item) {
  StoreResultRows(range, key, DecodeRequestLog(item.request_log)->tentative, {});
  write_queue_.GetOpenBatch().Delete(ColumnFamily::kPromises, key);
}

void Replica::StoreResultRows(RangeId range, std::string_view item_key, std::string_view entries,
                              Timestamp timestamp) {
  LogEntry entry;
  for (const char* begin = entries.data(); ConsumeLogEntry(entries, entry); begin = entries.data())
    StoreResultRow(range, storage::MakeResultKey(item_key, entry.request_id),
                   {begin, entries.data()}, timestamp);
}

void Replica::StoreResultRow(RangeId range, std::string_view key, std::string_view entry,
                             Timestamp timestamp) {
  if (storage::ExtractResultIssueMicros(key) < store_.GetRetentionFloor().GetSavedMicros()) return;
  timestamp = std::max(timestamp, Timestamp{watermarks_[range].low_watermark + 1});
  EnqueuePut(ColumnFamily::kRecords, range, key,
             storage::EncodeRecord({timestamp, timestamp, timestamp, /*has_value=*/true, 0, entry}),
             timestamp.hlc);
}

// A result row never changes, so the replicas' rows merge as a set union, with no ballots.
ReplicaReply Replica::MergeResultRow(const ReplicaRequest& request, RangeId range) {
  const auto local_row = write_queue_.ReadLatestRecord(range, request.key);
  if (!local_row) return {.code = ReplyCode::kStorageError};
  const storage::Record row = storage::DecodeTrustedRecord(request.record);
  if (local_row->empty() && row.has_value)
    StoreResultRow(range, request.key, row.value, row.timestamp);
  return {};
}

std::optional<std::string_view> Replica::BuildLogPage(const ReplicaRequest& request, RangeId range,
                                                      const StoredItem& item) {
  const std::string_view ids = request.IsPrepare() ? request.argument : "";
  if (item.request_log.empty() && ids.empty()) return "";
  page_buffer_.clear();
  AppendSection(page_buffer_, item.request_log);
  for (size_t offset = 0; offset < ids.size(); offset += kRequestIdBytes) {
    const std::string key =
        storage::MakeResultKey(request.key, ids.substr(offset, kRequestIdBytes));
    const auto row =
        lost_keys_.ContainsKey(key) ? std::nullopt : write_queue_.ReadLatestRecord(range, key);
    if (!row) return std::nullopt;
    page_buffer_.append(storage::DecodeTrustedRecord(*row).value);
  }
  return page_buffer_;
}

// A delay is not extended, and an equal interval follows it, so transactions cannot starve puts.
void Replica::DelayPlainWrites(std::string_view key) {
  const uint64_t key_hash = storage::ComputeHash(key);
  if (delay_end_times_.try_emplace(key_hash, loop_.GetTime() + kPlainWriteDelay).second)
    loop_.ScheduleAfter(2 * kPlainWriteDelay,
                        [this, key_hash] { delay_end_times_.erase(key_hash); });
}

bool Replica::IsDelayed(std::string_view key, const storage::Record& record) const {
  const auto found = delay_end_times_.find(storage::ComputeHash(key));
  return record.request_log.empty() && found != delay_end_times_.end() &&
         loop_.GetTime() < found->second;
}

}  // namespace gyre::replication
