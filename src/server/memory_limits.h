#pragma once

// Divides a node's memory budget among its components.

#include <algorithm>
#include <cstddef>

namespace gyre::server {

inline constexpr size_t kMemoryBytesMin = size_t{192} << 20;
// The memory per event loop for the default loop count, and the minimum for an explicit count.
inline constexpr size_t kMemoryBytesPerLoop = size_t{256} << 20;
inline constexpr size_t kMemoryBytesPerLoopMin = size_t{64} << 20;

class MemoryLimits {
 public:
  MemoryLimits(size_t budget_bytes, size_t loop_count)
      : available_bytes_(budget_bytes - kFixedOverheadBytes), loop_count_(loop_count) {}

  // Limits for the whole node. The memtables of all column families total up to four times this. A
  // memtable above 256 MiB would slow down recovery without improving performance.
  size_t GetMemtableBytes() const { return std::min(ComputePercentOfAvailable(7), 256 * kMiB); }
  size_t GetBlockCacheBytes() const { return ComputeTotalCacheBytes() / 2; }
  size_t GetConnectionsMax() const {
    return std::max(ComputePercentOfAvailable(8) / kConnectionBytes, kConnectionsMin);
  }
  // The budget for client requests. An in-flight request exists in two forms.
  size_t GetRequestBytesMax() const {
    return std::clamp(ComputePercentOfAvailable(8), 16 * kMiB, loop_count_ * 192 * kMiB);
  }
  // The part of the request budget that one batch or stream may use.
  size_t GetWindowBytes() const { return std::min(GetRequestBytesMax() / 6, 16 * kMiB); }

  // Limits for each loop.
  size_t GetRowCacheBytes() const { return ComputeTotalCacheBytes() / 2 / loop_count_; }
  size_t GetUnsyncedBytesMax() const {
    return std::clamp(ComputePercentOfAvailable(5) / loop_count_, 8 * kMiB, 128 * kMiB);
  }
  size_t GetReplyBytesMax() const { return GetUnsyncedBytesMax() / 2; }
  size_t GetPeerQueueBytesMax() const {
    return 2 * std::max(GetUnsyncedBytesMax(), GetWindowBytes());
  }

 private:
  static constexpr size_t kMiB = size_t{1} << 20;
  // Code, stacks, per-range tables, I/O and compaction buffers, and allocator overhead.
  static constexpr size_t kFixedOverheadBytes = 96 * kMiB;
  static constexpr size_t kConnectionBytes = size_t{32} << 10;
  static constexpr size_t kConnectionsMin = 256;

  size_t ComputePercentOfAvailable(size_t percent) const {
    return available_bytes_ / 100 * percent;
  }
  size_t ComputeTotalCacheBytes() const {
    const size_t non_cache_bytes =
        4 * GetMemtableBytes() + GetConnectionsMax() * kConnectionBytes + 2 * GetRequestBytesMax() +
        loop_count_ * (GetUnsyncedBytesMax() + GetReplyBytesMax() + GetPeerQueueBytesMax());
    return std::max(available_bytes_ - std::min(available_bytes_, non_cache_bytes),
                    ComputePercentOfAvailable(25));
  }

  const size_t available_bytes_;
  const size_t loop_count_;
};

}  // namespace gyre::server
