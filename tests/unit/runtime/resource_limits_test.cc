#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>
#include <fstream>
#include <map>
#include <thread>

#include "runtime/resource_limits.h"

namespace gyre {
namespace {

namespace fs = std::filesystem;

CgroupLimits ReadLimitsFrom(const std::string& cgroups,
                            const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("cgroups-" + std::to_string(getpid()));
  const auto write_file = [&](const fs::path& path, const std::string& text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  };
  write_file("proc/self/cgroup", cgroups);
  for (const auto& [path, text] : files) write_file("sys/fs/cgroup/" + path, text);
  const CgroupLimits limits = ReadCgroupLimits(root);
  fs::remove_all(root);
  return limits;
}

TEST(CgroupLimitsTest, Version2HasTheLowestLimitsOfTheAncestors) {
  const CgroupLimits limits = ReadLimitsFrom("0::/pod/a:b", {{"pod/memory.max", "1000"},
                                                             {"pod/cpu.max", "max 100000"},
                                                             {"pod/a:b/memory.max", "2000"},
                                                             {"pod/a:b/cpu.max", "250000 100000"},
                                                             {"other/memory.max", "1"}});
  EXPECT_EQ(limits.memory_bytes, 1000);
  EXPECT_EQ(limits.cpu_count, 2.5);
}

TEST(CgroupLimitsTest, Version1MayBeMountedAtTheContainersCgroup) {
  const CgroupLimits limits = ReadLimitsFrom("5:cpu,cpuacct:/docker/id\n4:memory:/docker/id\n0::/",
                                             {{"memory/memory.limit_in_bytes", "3000"},
                                              {"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                              {"cpu,cpuacct/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.memory_bytes, 3000);
  EXPECT_EQ(limits.cpu_count, 0.5);
}

TEST(CpuCountTest, FollowsTheAffinityMask) {
  const std::jthread pinned_thread([] {
    cpu_set_t affinity{};
    CPU_SET(sched_getcpu(), &affinity);
    ASSERT_EQ(sched_setaffinity(0, sizeof affinity, &affinity), 0);
    EXPECT_EQ(CountAvailableCpus(), 1);
  });
}

TEST(CgroupLimitsTest, UnlimitedAndMalformedValuesAreNoLimits) {
  const CgroupLimits limits =
      ReadLimitsFrom("4:memory:/\n1:cpu:/\n0::/\nmalformed",
                     {{"memory/memory.limit_in_bytes", "9223372036854771712"},
                      {"cpu/cpu.cfs_quota_us", "-1"},
                      {"cpu/cpu.cfs_period_us", "100000"},
                      {"memory.max", "max"},
                      {"cpu.max", "5 0"}});
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
  EXPECT_EQ(limits.cpu_count, std::nullopt);
}

}  // namespace

}  // namespace gyre
