#include "src/messaging/load_limit.h"

#include <span>
#include <utility>

namespace gyre::messaging {

void LoadLimit::RecordLimit(Origin origin, uint64_t source_id, uint32_t cost_max, Time now) {
  if (cost_max == 0) return;
  Entry& entry = entries_[std::to_underlying(origin)];
  const Time expiry_time = entry.expiry_time;
  if (now < expiry_time && cost_max > entry.cost_max && source_id != entry.source_id) return;
  // Avoids a cache miss on the other loops for each operation.
  if (cost_max == entry.cost_max && expiry_time > now + kLifetime / 10 * 9) return;
  entry.source_id = source_id;
  entry.cost_max = cost_max;
  entry.expiry_time = now + kLifetime;
}

uint32_t LoadLimit::GetLimit(Origin last_origin, Time now) const {
  uint32_t limit = 0;
  for (const Entry& entry : std::span(entries_).first(std::to_underlying(last_origin) + 1)) {
    if (now < entry.expiry_time.load() && (limit == 0 || entry.cost_max < limit))
      limit = entry.cost_max;
  }
  return limit;
}

}  // namespace gyre::messaging
