#include "storage/rocksdb/rocks_options.h"

#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/memtablerep.h>
#include <rocksdb/table.h>

#include <algorithm>

#include "runtime/descriptors.h"
#include "runtime/priority.h"
#include "runtime/resource_limits.h"
#include "storage/rocksdb/bucket_memtable.h"
#include "storage/rocksdb/max_timestamp_property.h"
#include "storage/rocksdb/recovery/sst_format.h"

namespace gyre::storage {
namespace {

// Index and filter blocks have priority in the block cache, since RowCache holds recent records.
constexpr double kHighPriorityPoolRatio = 0.9;
constexpr size_t kFileBytesMin = size_t{16} << 20;
constexpr size_t kUnlimitedOpenFilesThreshold = 500'000;
constexpr int kTolerantOpenFilesMax = 32;

// Lowers the priority of compaction threads. RocksDB's own option selects the lowest priority, at
// which reads could starve compactions and so stall writes.
class CompactionPriorityListener : public rocksdb::EventListener {
  static constexpr int kNiceness = 10;

  void OnSubcompactionBegin(const rocksdb::SubcompactionJobInfo& /*job*/) override {
    LowerThreadPriority(kNiceness);
  }
};

}  // namespace

size_t ComputeTargetFileBytes(size_t memtable_bytes) {
  return std::max(memtable_bytes, kFileBytesMin);
}

rocksdb::DBOptions MakeDatabaseOptions(const StoreOptions& options) {
  rocksdb::DBOptions db_options;
  db_options.listeners.push_back(std::make_shared<CompactionPriorityListener>());
  db_options.create_if_missing = options.create_if_missing;
  db_options.create_missing_column_families = options.create_if_missing;
  // The default mode would silently drop everything after a corrupt WAL record.
  db_options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  // WalSyncMarker covers only the tail of the last WAL. This covers the earlier WALs.
  db_options.track_and_verify_wals_in_manifest = true;
  db_options.allow_concurrent_memtable_write = false;  // There is one writer.
  // Otherwise an event loop thread could block on freeing a memtable or deleting a file.
  db_options.avoid_unnecessary_blocking_io = true;
  // The small column families rarely fill their memtables, and would otherwise retain old WALs.
  db_options.max_total_wal_size = 4 * options.memtable_bytes;
  // With only one compaction at a time, level 0 would fill during a long one. RocksDB then
  // throttles writes so much that the replica misses many.
  db_options.max_background_jobs = std::clamp<int>(CountAvailableCpus() / 2, 3, 8);
  // Incremental writeback delays WAL syncs less than one burst for each file.
  db_options.bytes_per_sync = size_t{1} << 20;
  // Lookups are fastest when all files stay open, which is the default.
  if (GetDescriptorLimit() < kUnlimitedOpenFilesThreshold)
    db_options.max_open_files = GetDescriptorLimit() / 4;
  db_options.keep_log_file_num = 3;
  db_options.max_log_file_size = size_t{16} << 20;
  db_options.max_manifest_file_size = size_t{64} << 20;
  db_options.stats_dump_period_sec = 0;
  db_options.stats_persist_period_sec = 0;
  return db_options;
}

rocksdb::DBOptions MakeTolerantDatabaseOptions(const StoreOptions& options) {
  rocksdb::DBOptions db_options = MakeDatabaseOptions(options);
  db_options.create_if_missing = db_options.create_missing_column_families = false;
  db_options.paranoid_checks = false;
  db_options.skip_stats_update_on_db_open = true;
  db_options.max_open_files = kTolerantOpenFilesMax;
  db_options.max_file_opening_threads = 1;
  return db_options;
}

std::vector<rocksdb::ColumnFamilyDescriptor> MakeColumnFamilies(const StoreOptions& options) {
  rocksdb::BlockBasedTableOptions table_options;
  table_options.block_cache =
      rocksdb::NewLRUCache(options.block_cache_bytes, /*num_shard_bits=*/-1,
                           /*strict_capacity_limit=*/false, kHighPriorityPoolRatio);
  table_options.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // Indexes and filters are partitioned and cached, so that memory does not grow with the data.
  table_options.cache_index_and_filter_blocks = true;
  table_options.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table_options.partition_filters = true;
  table_options.pin_l0_filter_and_index_blocks_in_cache = true;
  table_options.checksum = rocksdb::kXXH3;
  table_options.format_version = kSstFormatVersion;

  rocksdb::ColumnFamilyOptions meta;
  meta.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table_options));
  meta.write_buffer_size = options.memtable_bytes / 8;
  meta.level_compaction_dynamic_level_bytes = true;
  meta.compression = rocksdb::kNoCompression;

  rocksdb::ColumnFamilyOptions promises = meta;
  promises.memtable_factory = MakeBucketMemtableFactory();
  promises.write_buffer_size = options.memtable_bytes / 4;

  rocksdb::ColumnFamilyOptions records = promises;
  records.write_buffer_size = options.memtable_bytes;
  records.max_write_buffer_number = 3;
  // The size of level 0 when it is compacted, so that the base level is not rewritten for a smaller
  // input.
  records.max_bytes_for_level_base = 4 * options.memtable_bytes;
  records.target_file_size_base = ComputeTargetFileBytes(options.memtable_bytes);
  // The last level holds 90% of the data and is rewritten least often.
  records.bottommost_compression = rocksdb::kLZ4Compression;
  // The last level's filters would use most of the cache, and save a read only for absent keys.
  records.optimize_filters_for_hits = true;
  records.table_properties_collector_factories.push_back(MakeMaxTimestampCollectorFactory());

  return {{rocksdb::kDefaultColumnFamilyName, records}, {"promises", promises}, {"meta", meta}};
}

std::vector<rocksdb::ColumnFamilyDescriptor> MakeTolerantColumnFamilies(
    const StoreOptions& options) {
  std::vector<rocksdb::ColumnFamilyDescriptor> families = MakeColumnFamilies(options);
  for (rocksdb::ColumnFamilyDescriptor& family : families) {
    family.options.disable_auto_compactions = true;
    family.options.memtable_factory = std::make_shared<rocksdb::SkipListFactory>();
  }
  return families;
}

}  // namespace gyre::storage
