// Private to storage/: writes the records of a transfer as SST files.
#pragma once

#include <memory>
#include <string>

#include "storage/rocksdb/rocks_database.h"
#include "storage/rocksdb/space_manager.h"
#include "storage/store.h"

namespace gyre::storage {

// Uses a scratch file at `path`, and deletes it. The writer may outlive `database` and
// `space_manager`.
std::unique_ptr<FileWriter> MakeSstWriter(const RocksDatabase& database,
                                          const SpaceManager& space_manager, std::string path);

}  // namespace gyre::storage
