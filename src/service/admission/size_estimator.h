#pragma once

#include <algorithm>
#include <cstddef>

namespace gyre::service {

// Estimates the size of the next result. The estimate rises immediately, and decays by at most 1/16
// per sample.
class SizeEstimator {
 public:
  explicit SizeEstimator(size_t initial_bytes) : estimated_bytes_(initial_bytes) {}

  size_t GetEstimatedBytes() const { return estimated_bytes_; }
  bool HasSample() const { return has_sample_; }
  void RecordSample(size_t bytes) {
    has_sample_ = true;
    estimated_bytes_ = std::max(bytes, estimated_bytes_ * 15 / 16);
  }

 private:
  size_t estimated_bytes_;
  bool has_sample_ = false;
};

}  // namespace gyre::service
