#pragma once

// Private to storage/: RocksDB's tuning options.

#include <rocksdb/db.h>

#include <vector>

#include "storage/rocksdb/rocks_store.h"

namespace gyre::storage {

// Returns the size of the SST files that compactions write.
size_t ComputeTargetFileBytes(size_t memtable_bytes);

rocksdb::DBOptions MakeDatabaseOptions(const StoreOptions& options);
// Options with which a database opens even if SST files are corrupt or missing.
rocksdb::DBOptions MakeTolerantDatabaseOptions(const StoreOptions& options);
// Returns one descriptor for each ColumnFamily, in enumerator order.
std::vector<rocksdb::ColumnFamilyDescriptor> MakeColumnFamilies(const StoreOptions& options);
// For a short-lived open of a store that may be corrupt: no automatic compactions, and memtables
// that are cheap to create.
std::vector<rocksdb::ColumnFamilyDescriptor> MakeTolerantColumnFamilies(
    const StoreOptions& options);

}  // namespace gyre::storage
