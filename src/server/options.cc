#include "src/server/options.h"

#include <algorithm>

#include <unistd.h>

#include "membership/ring/layout.h"
#include "runtime/format.h"
#include "runtime/log.h"
#include "runtime/resource_limits.h"
#include "src/api/address.h"

namespace gyre::server {
namespace {

constexpr int kThreadsMax = 64;
constexpr size_t kDefaultThreadsMax = 8;
constexpr size_t kDefaultMemoryBytes = size_t{1} << 30;

absl::Status MakeFlagError(const char* flag, const std::string& reason) {
  return absl::InvalidArgumentError(FormatText("{}: {}", flag, reason));
}

absl::Status ValidateAddress(const char* flag, const std::string& text,
                             const ServerOptions& options, bool is_dial_target) {
  const absl::StatusOr<transport::Address> address = transport::ParseAddress(text);
  if (!address.ok()) return MakeFlagError(flag, GetStatusMessage(address.status()));
  if (!address->IsLoopback() && !options.insecure && options.tls_cert.empty()) {
    return MakeFlagError(
        flag, FormatText("{} is not a loopback address, and without TLS anyone who can reach it "
                         "could read and change all data. Give --tls-ca, --tls-cert and --tls-key "
                         "(see `gyre certs`), or on a network that you trust, --insecure",
                         text));
  }
  if (is_dial_target && address->IsWildcard()) {
    return MakeFlagError(
        flag, FormatText("other nodes cannot dial {}; name the address at which they reach "
                         "this host, for this node with --advertise",
                         text));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateOptions(const ServerOptions& options) {
  if (options.data_directory.empty())
    return MakeFlagError("--data", "name a directory for the node's data");
  if (options.tls_ca.empty() != options.tls_cert.empty() ||
      options.tls_key.empty() != options.tls_cert.empty()) {
    return MakeFlagError("--tls-ca, --tls-cert and --tls-key", "give all three or none");
  }
  absl::Status status = ValidateAddress("--listen", options.listen_address, options,
                                        options.advertise_address.empty());
  if (!options.advertise_address.empty()) {
    status.Update(ValidateAddress("--advertise", options.advertise_address, options, true));
  }
  if (!options.http_address.empty())
    status.Update(ValidateAddress("--http", options.http_address, options, false));
  for (const std::string& seed : options.seed_addresses) {
    status.Update(ValidateAddress("--join", seed, options, true));
  }
  if (!status.ok()) return status;

  if (status = membership::ValidateWeight(options.weight.value_or(1)); !status.ok()) {
    return MakeFlagError("--weight", GetStatusMessage(status));
  }
  if (status = membership::ValidateZone(options.zone.value_or("")); !status.ok()) {
    return MakeFlagError("--zone", GetStatusMessage(status));
  }
  if (options.thread_count < 0 || options.thread_count > kThreadsMax) {
    return MakeFlagError("--threads",
                         FormatText("{} is not from 1 to {}", options.thread_count, kThreadsMax));
  }
  if (options.memory_bytes < kMemoryBytesMin) {
    return MakeFlagError("--memory", FormatText("{} bytes is too little; give at least {}MiB",
                                                options.memory_bytes, kMemoryBytesMin >> 20));
  }
  if (const auto limit = ReadCgroupLimits().memory_bytes; limit && options.memory_bytes > *limit) {
    return MakeFlagError("--memory", FormatText("{}MiB is more than the cgroup's limit of {}MiB, "
                                                "at which the kernel would kill the node",
                                                options.memory_bytes >> 20, *limit >> 20));
  }
  const size_t physical_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (options.memory_bytes > std::max(physical_bytes, kDefaultMemoryBytes)) {
    return MakeFlagError("--memory", FormatText("{}MiB is more than this host's {}MiB",
                                                options.memory_bytes >> 20, physical_bytes >> 20));
  }
  if (const size_t required_bytes = options.thread_count * kMemoryBytesPerLoopMin;
      required_bytes > options.memory_bytes) {
    return MakeFlagError("--threads", FormatText("{} event loops need a --memory of at least {}MiB",
                                                 options.thread_count, required_bytes >> 20));
  }
  if (options.remove_dead_after < 0s)
    return MakeFlagError("--remove-dead-after", "the duration cannot be negative");
  if (!options.replaced_node.empty() && options.seed_addresses.empty()) {
    return MakeFlagError("--replace", "requires --join, with the address of a live node");
  }
  return absl::OkStatus();
}

size_t ComputeDefaultMemoryBytes() {
  // The rest is for socket buffers and the page cache, which count against the limit too.
  const size_t usable_bytes = ReadCgroupLimits().memory_bytes.value_or(SIZE_MAX) / 5 * 4;
  return std::clamp(usable_bytes, kMemoryBytesMin, kDefaultMemoryBytes);
}

size_t ComputeThreadCount(const ServerOptions& options) {
  if (options.thread_count != 0) return options.thread_count;
  // The other half of the cores is for the write-ahead log writer, compaction and the kernel.
  const size_t threads_by_cores = CountAvailableCpus() / 2;
  return std::clamp<size_t>(std::min(threads_by_cores, options.memory_bytes / kMemoryBytesPerLoop),
                            1, kDefaultThreadsMax);
}

MemoryLimits ComputeMemoryLimits(const ServerOptions& options) {
  return {options.memory_bytes, ComputeThreadCount(options)};
}

node::NodeOptions MakeNodeOptions(const ServerOptions& options) {
  const MemoryLimits limits = ComputeMemoryLimits(options);
  return {.seeds = options.seed_addresses,
          .zone = options.zone,
          .weight = options.weight,
          .replaced_node = options.replaced_node,
          .remove_dead_after = options.remove_dead_after,
          .replication_options = {.cache_bytes = limits.GetRowCacheBytes(),
                                  .unsynced_bytes_max = limits.GetUnsyncedBytesMax(),
                                  .reply_bytes_max = limits.GetReplyBytesMax(),
                                  .hot_key_mitigation_enabled = options.hot_key_mitigation_enabled},
          .version = GYRE_VERSION};
}

}  // namespace gyre::server
