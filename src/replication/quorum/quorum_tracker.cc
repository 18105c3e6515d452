#include "src/replication/quorum/quorum_tracker.h"

#include <algorithm>

#include "src/replication/encoding.h"
#include "src/replication/request_log.h"

namespace gyre::replication {

void QuorumTracker::RecordAck(uint16_t replica_bit, const ReplicaReply& reply, uint64_t clock,
                              uint64_t wall_time_micros) {
  const storage::Record record = storage::DecodeTrustedRecord(reply.record);
  if (record.timestamp > result_.max_timestamp) {
    result_.max_timestamp = record.timestamp;
    result_.latest_record = reply.record;
    result_.latest_record_mask = 0;
  }
  if (record.timestamp == result_.max_timestamp) result_.latest_record_mask |= replica_bit;
  const bool is_first = result_.ack_mask == 0;
  result_.min_timestamp =
      is_first ? record.timestamp : std::min(result_.min_timestamp, record.timestamp);
  result_.min_wall_time_micros =
      is_first ? wall_time_micros : std::min(result_.min_wall_time_micros, wall_time_micros);
  result_.max_wall_time_micros = std::max(result_.max_wall_time_micros, wall_time_micros);
  result_.has_any_value |= !record.IsTombstone();
  result_.min_low_watermark =
      is_first ? reply.low_watermark : std::min(result_.min_low_watermark, reply.low_watermark);
  result_.max_clock = std::max(result_.max_clock, clock);
  result_.max_low_watermark = std::max(result_.max_low_watermark, reply.low_watermark);
  result_.max_promise = std::max(result_.max_promise, reply.promise);
  result_.ack_mask |= replica_bit;
}

bool QuorumTracker::RecordRequestLog(std::string_view page) {
  if (page.empty() && result_.latest_log.empty()) return true;
  std::string_view log;
  if (!page.empty() && !(ConsumeSection(page, log) && DecodeRequestLog(log))) return false;
  const std::strong_ordering order = ExtractLogBallot(log) <=> ExtractLogBallot(result_.latest_log);
  result_.do_logs_differ |= result_.ack_mask != 0 && std::is_neq(order);
  if (std::is_gt(order)) result_.latest_log = log;
  result_.result_entries.append(page);
  return true;
}

size_t QuorumTracker::CountBufferedBytes() const {
  size_t bytes =
      result_.latest_record.size() + result_.latest_log.size() + result_.result_entries.size();
  for (const std::string& page : result_.pages) bytes += page.size();
  return bytes;
}

}  // namespace gyre::replication
