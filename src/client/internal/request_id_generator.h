#pragma once

// Internal to the library.

#include <chrono>
#include <random>
#include <string>

#include "src/api/request_id.h"

namespace gyre::client {

// Not thread-safe.
class RequestIdGenerator {
 public:
  RequestIdGenerator() {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    random_.seed(seed);
  }

  std::string GenerateId() {
    return EncodeRequestId((GetLocalTime() + clock_offset_).count(), random_(), random_());
  }
  // Makes later ids follow the cluster's time, from which the local clock differs too much.
  void SetClusterTime(uint64_t cluster_micros) {
    clock_offset_ = std::chrono::microseconds(cluster_micros) - GetLocalTime();
  }

 private:
  static std::chrono::microseconds GetLocalTime() {
    return std::chrono::floor<std::chrono::microseconds>(
        std::chrono::system_clock::now().time_since_epoch());
  }

  std::mt19937_64 random_;  // NOLINT(bugprone-random-generator-seed): the constructor seeds it.
  std::chrono::microseconds clock_offset_{0};
};

}  // namespace gyre::client
