#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>

namespace gyre::cli {

class Command;

enum class OperationMix {
  kPuts,
  kGets,
  kMixed,        // 50% puts and 50% gets.
  kConditional,  // Puts that require the version that was last seen.
  kIncrements,
  kCounter,    // Increments of one key.
  kTransfers,  // Transactions that move 1 from one counter to another.
  kSnapshots,  // Read-only transactions of 10 items.
               // Modelled on the workloads of the Yahoo! Cloud Serving Benchmark.
  kYcsbA,      // Half gets and half puts.
  kYcsbB,      // 95% gets and 5% puts.
  kYcsbC,      // Gets.
  kYcsbD,      // 95% gets, indexed backward from the newest key, and 5% puts of new keys.
  kYcsbE,      // 95% queries for up to 100 items, and 5% puts of new items.
  kYcsbF,      // Gets, half of which are followed by a put conditional on the version read.
};

const std::map<std::string, OperationMix>& GetMixesByName();

struct Workload {
  OperationMix mix = OperationMix::kMixed;
  uint64_t key_count = 100'000;
  bool is_zipfian = false;
  double zipf_exponent = 0.99;
  size_t key_bytes = 16;
  size_t value_bytes = 100;
  size_t concurrency = 256;
  // The rate at which operations are scheduled; 0 means unlimited. Latency is measured from the
  // scheduled time, so it includes any wait for fewer than `concurrency` operations to be in
  // flight.
  uint32_t operations_per_second = 0;
  std::chrono::milliseconds duration = std::chrono::seconds(10);
  // Writes every key before a run that reads values or needs versions.
  bool preload = true;
};

// workload_usage.cc
void AddWorkloadFlags(Command command, Workload& workload);

}  // namespace gyre::cli
