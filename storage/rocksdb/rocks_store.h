#pragma once

#include <filesystem>
#include <memory>

#include "storage/store.h"

namespace rocksdb {
class Env;
}

namespace gyre::storage {

struct StoreOptions {
  std::filesystem::path path;
  // False once the store has been used, so that a missing store is reported as DATA_LOSS.
  bool create_if_missing = true;
  size_t memtable_bytes = size_t{64} << 20;
  size_t block_cache_bytes = size_t{128} << 20;
  // After this long without a commit, the memtables are flushed unless they are small. Scans for
  // recent records can later skip the resulting file, and a restart has little WAL to replay.
  Duration idle_flush_delay = 5s;
  rocksdb::Env* env = nullptr;  // For tests that inject faults.
};

// Opens a Store on RocksDB. It runs three threads: one performs group commits, one runs requested
// compactions, and one makes the store read-only with DATA_LOSS if a file is deleted or replaced.
// Returns DATA_LOSS if synced bytes are corrupt, unreadable or missing, and leaves them for
// SalvageRocksStore. A torn tail of a log was never acknowledged, and is not an error.
absl::StatusOr<std::unique_ptr<Store>> OpenRocksStore(const StoreOptions& options);

}  // namespace gyre::storage
