#include "storage/rocksdb/rocks_stats.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

namespace gyre::storage {
namespace {

using PropertyNames = rocksdb::DB::Properties;

uint64_t SumProperty(rocksdb::DB& db, const std::string& name) {
  uint64_t value = 0;
  db.GetAggregatedIntProperty(name, &value);
  return value;
}

}  // namespace

StorageStats ReadSizeStats(rocksdb::DB& db) {
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(db.GetName(), error);
  return {.file_bytes = SumProperty(db, PropertyNames::kLiveSstFilesSize),
          .memtable_bytes = SumProperty(db, PropertyNames::kCurSizeAllMemTables),
          .disk_bytes = error ? 0 : disk.capacity,
          .disk_free_bytes = error ? 0 : disk.available};
}

StorageStats ReadStorageStats(rocksdb::DB& db) {
  // For properties that all column families share, or that matter only for kRecords.
  const auto get_property = [&](const std::string& name) {
    std::string text;
    db.GetProperty(name, &text);
    return std::strtoull(text.c_str(), nullptr, 10);
  };
  StorageStats stats = ReadSizeStats(db);
  stats.block_cache_bytes = get_property(PropertyNames::kBlockCacheUsage);
  stats.level0_file_count = get_property(PropertyNames::kNumFilesAtLevelPrefix + "0");
  stats.pending_compaction_bytes = SumProperty(db, PropertyNames::kEstimatePendingCompactionBytes);
  stats.running_compaction_count = get_property(PropertyNames::kNumRunningCompactions);
  stats.is_write_stalled = get_property(PropertyNames::kIsWriteStopped) != 0 ||
                           get_property(PropertyNames::kActualDelayedWriteRate) != 0;
  return stats;
}

RangeSizes EstimateRangeSizes(rocksdb::DB& db, const KeyRange& key_range) {
  const rocksdb::Range range(key_range.begin, key_range.end);
  rocksdb::TablePropertiesCollection files;
  uint64_t range_bytes = 0;
  if (!db.GetPropertiesOfTablesInRange(db.DefaultColumnFamily(), &range, 1, &files).ok() ||
      !db.GetApproximateSizes(rocksdb::SizeApproximationOptions(), db.DefaultColumnFamily(), &range,
                              1, &range_bytes)
           .ok()) {
    return {};
  }
  uint64_t raw_bytes = 0;
  uint64_t file_bytes = 0;
  for (const auto& [name, file] : files) {
    raw_bytes += file->raw_key_size + file->raw_value_size;
    file_bytes += file->data_size + file->index_size + file->filter_size;
  }
  const double fraction = std::min(static_cast<double>(range_bytes) / (file_bytes + 1), 1.0);
  return {range_bytes, static_cast<uint64_t>(raw_bytes * fraction)};
}

}  // namespace gyre::storage
