#pragma once

#include <cstddef>

#include "runtime/loop.h"

namespace gyre::replication {

// Size limits and intervals. None affects safety, so the simulator tests extreme values.
struct ReplicationOptions {
  // The size of each event loop's row cache.
  size_t cache_bytes = size_t{64} << 20;
  size_t timestamp_slot_count = size_t{1} << 15;  // Must be a power of two.
  // A replica answers writes with kNotReady while more than this many bytes await a sync.
  size_t unsynced_bytes_max = size_t{64} << 20;
  // A coordinator defers large reads while incomplete quorum calls buffer more reply bytes than
  // this.
  size_t reply_bytes_max = size_t{16} << 20;

  // Enables read coalescing and bounded loads. Disabled only to measure their effect.
  bool hot_key_mitigation_enabled = true;

  // A write that stays in flight for longer than this may end with an unknown outcome.
  Duration tombstone_gc_interval = 30s;
  // The time in which the scrub covers all data once.
  Duration scrub_period = 7 * 24h;
  // How long a request id stays valid.
  Duration request_retention = 10min;
  Duration range_stats_interval = 1s;
  Duration space_reclaim_interval = 5s;
  // A scan caches a key range without live records if it has this many tombstones or deleted
  // entries.
  size_t tombstone_run_cost_min = 128;

  // The number of ranges that repair or rebalancing processes at a time.
  size_t ranges_per_chunk = 1024;
  // Limits a page of records sent between nodes. A page of item hashes gets a quarter of this.
  size_t page_bytes_max = size_t{1} << 20;
  size_t file_bytes_max = size_t{64} << 20;
};

}  // namespace gyre::replication
