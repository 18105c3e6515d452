// Fuzzes the cgroup files. The input is /proc/self/cgroup, a NUL, and the text of each limit file.

#include <unistd.h>
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "runtime/resource_limits.h"
#include "tests/fuzz/target.h"

namespace gyre::fuzz {

std::vector<std::string> MakeSeedInputs() {
  using namespace std::string_literals;
  return {"0::/\n\0"s + "50000 100000\n", "0::/a/b\n\0"s + "268435456\n",
          "4:memory:/a\n0::/\n\0"s + "200000 100000\n"};
}

bool TestInput(std::string_view bytes) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("gyre-fuzz-" + std::to_string(getpid()));
  fs::create_directories(root / "proc/self");
  fs::create_directories(root / "sys/fs/cgroup");
  const size_t separator = std::min(bytes.find('\0'), bytes.size());
  std::ofstream(root / "proc/self/cgroup") << bytes.substr(0, separator);
  for (const char* name : {"memory.max", "cpu.max"})
    std::ofstream(root / "sys/fs/cgroup" / name)
        << bytes.substr(std::min(separator + 1, bytes.size()));

  const CgroupLimits limits = ReadCgroupLimits(root);
  fs::remove_all(root);
  GYRE_CHECK(limits.memory_bytes.value_or(1) > 0);
  GYRE_CHECK(std::isnormal(limits.cpu_count.value_or(1)) && limits.cpu_count.value_or(1) > 0);
  return limits.memory_bytes || limits.cpu_count;
}

}  // namespace gyre::fuzz
