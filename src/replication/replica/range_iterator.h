#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "membership/ring/layout.h"
#include "storage/record.h"
#include "storage/store.h"

namespace gyre::replication {

// Iterates over the records of some ring ranges in the local store, in chunks of bounded size.
class RangeIterator {
 public:
  using RecordVisitor =
      absl::FunctionRef<void(size_t index, std::string_view key, const storage::Record&)>;

  // `ranges` must be ascending. `ring_range_count` is the total number of ranges in the ring.
  RangeIterator(std::vector<membership::RangeId> ranges, uint32_t ring_range_count)
      : ranges_(std::move(ranges)), ring_range_count_(ring_range_count) {}

  const std::vector<membership::RangeId>& GetRanges() const { return ranges_; }
  // The number of ranges that have been read completely.
  size_t GetFinishedRangeCount() const { return finished_range_count_; }
  bool IsDone() const { return finished_range_count_ == ranges_.size(); }

  // Calls `visit` for each record of the next chunk, with the index of its range in GetRanges().
  // Skips unreadable data, since the store reports corruption itself. Blocks on disk I/O.
  void ReadNextChunk(storage::StoreReader& store, RecordVisitor visit);

 private:
  const std::vector<membership::RangeId> ranges_;
  const uint32_t ring_range_count_;
  size_t finished_range_count_ = 0;
  std::string resume_key_;
};

// Returns the lowest possible key of `keyspace` above `key`, which is in another keyspace. That may
// be above all item keys.
std::string FindNextKeyInKeyspace(std::string_view key, uint32_t keyspace);

// Advances a forward `iterator` to the first key in `keyspace` that is at or after its position and
// below `end`. Returns whether there is one.
bool SkipToKeyspace(storage::Iterator& iterator, uint32_t keyspace, const std::string& end);

}  // namespace gyre::replication
