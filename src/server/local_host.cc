#include "src/server/local_host.h"

#include <chrono>
#include <random>

#include "runtime/descriptors.h"
#include "src/transport/peer_dialer.h"
#include "storage/rocksdb/recovery/rocks_salvage.h"

namespace gyre::server {
namespace {

constexpr size_t kDescriptorsToReopen = 8;

}  // namespace

Time LocalHost::GetTime() const {
  return std::chrono::duration_cast<Time>(std::chrono::steady_clock::now().time_since_epoch());
}

uint64_t LocalHost::GenerateRandom() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::optional<pb::NodeInstance> LocalHost::IdentifyPeer(const std::string& address) {
  return transport::IdentifyPeer(credentials_, address);
}

bool LocalHost::CanReopenStore() const {
  return CanOpenFiles(kDescriptorsToReopen) && directory_.HasDiskSpaceToReopen();
}

absl::StatusOr<std::unique_ptr<storage::Store>> LocalHost::OpenStore(bool create_if_missing) {
  return storage::OpenRocksStore(MakeStoreOptions(create_if_missing));
}

absl::Status LocalHost::SalvageStore() {
  return storage::SalvageRocksStore(MakeStoreOptions(/*create_if_missing=*/false));
}

storage::StoreOptions LocalHost::MakeStoreOptions(bool create_if_missing) {
  // Randomizes memtable_bytes: replicas receive the same writes, so with equal memtables all would
  // flush simultaneously.
  const size_t memtable_bytes = limits_.GetMemtableBytes();
  return {.path = directory_.GetStorePath(),
          .create_if_missing = create_if_missing,
          .memtable_bytes = memtable_bytes - GenerateRandom() % (memtable_bytes / 4),
          .block_cache_bytes = limits_.GetBlockCacheBytes()};
}

}  // namespace gyre::server
