#include "src/messaging/peer_clocks.h"

#include <algorithm>
#include <vector>

namespace gyre::messaging {

void PeerClocks::RecordOffset(membership::NodeId id, ClockOffset offset) {
  const std::lock_guard lock(mutex_);
  offsets_[id] = offset;
}

void PeerClocks::RemovePeer(membership::NodeId id) {
  const std::lock_guard lock(mutex_);
  offsets_.erase(id);
}

std::map<membership::NodeId, ClockOffset> PeerClocks::GetOffsets() const {
  const std::lock_guard lock(mutex_);
  return offsets_;
}

uint64_t PeerClocks::EstimateClusterMicros(const Loop& loop) const {
  std::vector<uint64_t> times{loop.GetWallTimeMicros()};
  for (const auto& [id, offset] : GetOffsets()) times.push_back((loop.GetTime() + offset).count());
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

}  // namespace gyre::messaging
