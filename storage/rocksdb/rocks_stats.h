#pragma once

#include <rocksdb/db.h>

#include "storage/store.h"

namespace gyre::storage {

// Reads RocksDB's properties, which it maintains anyway. rocksdb::Statistics would add overhead to
// every operation.
StorageStats ReadStorageStats(rocksdb::DB& db);
// Reads only the sizes of the files, the memtables and the disk.
StorageStats ReadSizeStats(rocksdb::DB& db);

struct RangeSizes {
  uint64_t file_bytes = 0;
  uint64_t raw_bytes = 0;  // As in StoreReader::EstimateStoredBytes.
};
// Estimates the sizes of the records in `key_range`. Both are 0 after an error.
RangeSizes EstimateRangeSizes(rocksdb::DB& db, const KeyRange& key_range);

}  // namespace gyre::storage
