#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace gyre {

// The limits that cgroups place on this process, as in a container or a systemd unit.
struct CgroupLimits {
  std::optional<uint64_t> memory_bytes;
  std::optional<double> cpu_count;
};

// Returns the lowest limits of this process's cgroups and their ancestors, in cgroup v1 and v2.
// `root` contains proc/ and sys/fs/cgroup/.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

// Returns the number of CPUs that the affinity mask and the CPU quota allow, rounded up.
size_t CountAvailableCpus();

}  // namespace gyre
