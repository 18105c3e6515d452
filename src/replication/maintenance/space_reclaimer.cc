#include "src/replication/maintenance/space_reclaimer.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "runtime/blocking.h"

namespace gyre::replication {
namespace {

// Several files, so that compacting a slice rewrites little of its neighbors.
constexpr uint64_t kSliceBytesMin = uint64_t{256} << 20;

// Under load, regular compactions remove most garbage at no extra cost.
bool HasEnoughGarbage(uint64_t stored_bytes, uint64_t live_bytes, bool is_eager) {
  constexpr uint64_t kMiB = uint64_t{1} << 20;
  return stored_bytes >
         live_bytes + (is_eager ? live_bytes / 5 + kMiB / 4 : live_bytes + 128 * kMiB);
}

}  // namespace

SpaceReclaimer::SpaceReclaimer(Loop& loop, LocalStore& store, const ReplicationOptions& options,
                               RangeStatsCollector& stats_collector)
    : loop_(loop), store_(store), options_(options), stats_collector_(stats_collector) {
  tasks_.Spawn(RunReclaimLoop());
}

Task<> SpaceReclaimer::RunReclaimLoop() {
  const storage::StoreReader& reader = store_.GetReader();
  using DataVersion = std::pair<uint64_t, uint64_t>;
  uint64_t range_deletion_count = 0;
  // An estimate may stay high after a compaction, which is therefore not repeated for the same
  // data.
  std::optional<DataVersion> compacted_data_version;
  // With the size of the files, at the last eager pass that found no garbage.
  std::optional<std::pair<DataVersion, uint64_t>> clean_store_version;
  while (true) {
    const uint64_t activity_count = store_.GetActivityCount();
    co_await Sleep(loop_, options_.space_reclaim_interval);
    const auto get_data_version = [&] {
      return std::pair(reader.GetClock(), stats_collector_.GetTotalStats().stored_bytes);
    };
    const bool is_disk_full = reader.IsDiskFull();
    // On a full disk the last compaction may have been skipped.
    if (store_.HasPendingCompaction() || !reader.GetHealthStatus().ok() ||
        (compacted_data_version == get_data_version() && !is_disk_full))
      continue;
    const bool has_deleted_ranges =
        std::exchange(range_deletion_count, store_.GetRangeDeletionCount()) !=
        store_.GetRangeDeletionCount();
    const bool is_eager =
        is_disk_full || has_deleted_ranges || activity_count == store_.GetActivityCount();
    const uint64_t total_bytes = (co_await MeasureSlices(1)).front();
    const auto store_version = std::pair(get_data_version(), total_bytes);
    if (clean_store_version == store_version) continue;
    const bool has_requested_compaction = co_await CompactSlicesWithGarbage(total_bytes, is_eager);
    if (is_eager && !has_requested_compaction) clean_store_version = store_version;
    if (has_requested_compaction && is_eager && !is_disk_full)
      compacted_data_version = get_data_version();
  }
}

Task<bool> SpaceReclaimer::CompactSlicesWithGarbage(uint64_t total_bytes, bool is_eager) {
  const uint32_t range_count = store_.GetRangeCount();
  const uint32_t slice_count =
      std::bit_floor(std::clamp<uint64_t>(total_bytes / kSliceBytesMin, 1, range_count));
  // The sizes that are measured before the statistics exclude records that those have yet to count.
  const std::vector<uint64_t> earlier_bytes = co_await MeasureSlices(slice_count);
  co_await stats_collector_.WaitUntilCurrent();
  std::vector<uint64_t> live_bytes(slice_count);
  for (RangeId range = 0; range < range_count; ++range)
    live_bytes[range / (range_count / slice_count)] +=
        stats_collector_.GetRangeStats(range).stored_bytes;
  const std::vector<uint64_t> current_bytes = co_await MeasureSlices(slice_count);

  bool has_requested_compaction = false;
  for (uint32_t slice = 0; slice < slice_count; ++slice) {
    if (!HasEnoughGarbage(std::min(earlier_bytes[slice], current_bytes[slice]), live_bytes[slice],
                          is_eager))
      continue;
    store_.RequestCompaction(storage::MakeTokenKeyRange(slice, slice_count), live_bytes[slice]);
    has_requested_compaction = true;
  }
  co_return has_requested_compaction;
}

Task<std::vector<uint64_t>> SpaceReclaimer::MeasureSlices(uint32_t slice_count) {
  return RunBlocking(loop_, WorkClass::kBackgroundIo, [this, slice_count] {
    std::vector<uint64_t> sizes(slice_count);
    for (uint32_t slice = 0; slice < slice_count; ++slice)
      sizes[slice] =
          store_.GetReader().EstimateStoredBytes(storage::MakeTokenKeyRange(slice, slice_count));
    return sizes;
  });
}

}  // namespace gyre::replication
