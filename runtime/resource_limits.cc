#include "runtime/resource_limits.h"

#include <sched.h>
#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

namespace gyre {
namespace {

namespace fs = std::filesystem;

// Cgroup v1 reports the absence of a memory limit as a number above this.
constexpr int64_t kFiniteLimitMax = int64_t{1} << 60;

// Returns the number at `index` in the file, or nullopt if that is missing, "max" or -1.
std::optional<int64_t> ReadLimit(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= index; ++i) file >> value;
  return file && value > 0 && value < kFiniteLimitMax ? std::optional(value) : std::nullopt;
}

template <typename T>
void LowerLimit(std::optional<T>& limit, std::type_identity_t<T> value) {
  limit = std::min(limit.value_or(value), value);
}

void ApplyCgroup(const fs::path& directory, CgroupLimits& limits) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (const auto bytes = ReadLimit(directory / name)) LowerLimit(limits.memory_bytes, *bytes);
  }
  for (const auto& [quota, period] :
       {std::pair(ReadLimit(directory / "cpu.max"), ReadLimit(directory / "cpu.max", 1)),
        std::pair(ReadLimit(directory / "cpu.cfs_quota_us"),
                  ReadLimit(directory / "cpu.cfs_period_us"))}) {
    if (quota && period) LowerLimit(limits.cpu_count, static_cast<double>(*quota) / *period);
  }
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream cgroups(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH, with no controllers in v2.
  for (std::string id, controllers, path; std::getline(cgroups, id, ':') &&
                                          std::getline(cgroups, controllers, ':') &&
                                          std::getline(cgroups, path);) {
    // A container may have its own cgroup mounted as the root, although `path` is the host's.
    fs::path directory = root / "sys/fs/cgroup" / controllers;
    ApplyCgroup(directory, limits);
    for (const fs::path& name : fs::path(path).relative_path())
      ApplyCgroup(directory /= name, limits);
  }
  return limits;
}

size_t CountAvailableCpus() {
  cpu_set_t affinity;
  const double cpu_count = sched_getaffinity(0, sizeof affinity, &affinity) == 0
                               ? CPU_COUNT(&affinity)
                               : std::max(std::thread::hardware_concurrency(), 1U);
  return std::ceil(std::min(ReadCgroupLimits().cpu_count.value_or(cpu_count), cpu_count));
}

}  // namespace gyre
