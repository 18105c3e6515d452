#include "src/replication/maintenance/range_stats_store.h"

#include <sstream>
#include "runtime/format.h"

namespace gyre::replication {
namespace {

using storage::ColumnFamily;

std::string MakeStatsKey(RangeId range) { return FormatText("count/{}", range); }

bool HasNoRecordAbove(storage::Iterator& iterator, const storage::KeyRange& key_range,
                      uint64_t hlc) {
  for (iterator.Seek(key_range); iterator.IsValid(); iterator.Next()) {
    const std::optional<storage::Record> record = storage::DecodeRecord(iterator.GetValue());
    if (!record || record->timestamp.hlc > hlc) return false;
  }
  return iterator.GetStatus().ok();
}

}  // namespace

void SaveRangeStats(RangeId range, const RangeStatsCollector::RangeStats& stats,
                    uint64_t state_version, uint64_t repaired_watermark,
                    storage::WriteBatch& batch) {
  batch.Put(ColumnFamily::kMeta, MakeStatsKey(range),
            FormatText("{} {} {} {} {} {}", state_version, repaired_watermark, stats.key_count,
                       stats.bytes, stats.earliest_expiry_micros, stats.stored_bytes));
}

std::map<RangeId, RangeStatsCollector::RangeStats> LoadRangeStats(
    storage::StoreReader& store, const WatermarkTable& watermarks, uint64_t state_version,
    const std::vector<RangeId>& ranges) {
  std::map<uint64_t, std::map<RangeId, RangeStatsCollector::RangeStats>> stats_by_watermark;
  for (const RangeId range : ranges) {
    std::string text;
    store.ReadValue(ColumnFamily::kMeta, MakeStatsKey(range), text).IgnoreError();
    uint64_t saved_version = 0;
    uint64_t repaired_watermark = 0;
    RangeStatsCollector::RangeStats stats;
    std::istringstream fields(text);
    fields >> saved_version >> repaired_watermark >> stats.key_count >> stats.bytes >>
        stats.earliest_expiry_micros >> stats.stored_bytes;
    if (fields && saved_version == state_version &&
        repaired_watermark == watermarks[range].low_watermark) {
      stats.max_hlc = repaired_watermark;
      stats_by_watermark[repaired_watermark][range] = stats;
    }
  }

  std::map<RangeId, RangeStatsCollector::RangeStats> unchanged;
  for (const auto& [low_watermark, range_stats] : stats_by_watermark) {
    const auto iterator = store.MakeIterator(ColumnFamily::kRecords, low_watermark);
    for (const auto& [range, stats] : range_stats) {
      if (HasNoRecordAbove(*iterator, storage::MakeTokenKeyRange(range, watermarks.size()),
                           low_watermark)) {
        unchanged[range] = stats;
      }
    }
  }
  return unchanged;
}

}  // namespace gyre::replication
