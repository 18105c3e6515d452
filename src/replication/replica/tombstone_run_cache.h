#pragma once

#include <boost/intrusive/list.hpp>
#include <flat_set>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "storage/item_key.h"
#include "storage/write_batch.h"

namespace gyre::replication {

// A key range in which the local store has no live record.
struct TombstoneRun {
  storage::KeyRange key_range;
  size_t tombstone_count = 0;
  uint32_t keyspace = 0;     // Of all its tombstones.
  uint64_t digest = 0;       // The sum of their hashes.
  size_t skipped_count = 0;  // The deleted entries that an iterator would step over.

  size_t GetCost() const { return tombstone_count + skipped_count; }
};

// Remembers the runs that scans have found, so that later scans skip them without reading, as at
// the head of a consumed queue. A write invalidates the run that contains its key before the write
// becomes visible. Thread-safe.
class TombstoneRunCache {
 public:
  // The access of one snapshot of the store. Construct it before the snapshot is taken.
  class Reader : public boost::intrusive::list_base_hook<> {
   public:
    // All runs that it adds lie in `key_range`. Adjacent runs are merged up to `run_cost_max`.
    Reader(TombstoneRunCache& cache, storage::KeyRange key_range, size_t run_cost_max);
    Reader(const Reader&) = delete;
    ~Reader();

    // Returns the first run that overlaps `key_range`, or the last if `reverse`.
    std::optional<TombstoneRun> FindRun(const storage::KeyRange& key_range, bool reverse) const;
    // Adds what still holds of `run`, which is true of the snapshot.
    void AddRun(TombstoneRun run) const;

   private:
    friend class TombstoneRunCache;
    TombstoneRunCache& cache_;
    const storage::KeyRange key_range_;
    const size_t run_cost_max_;
    // The writes that the snapshot may lack, unless they are too many to list.
    std::vector<std::string> written_keys_;
    size_t written_key_bytes_ = 0;
    bool is_stale_ = false;
  };

  // Call the first before `batch` is submitted, and the second with its result once it is durable.
  uint64_t BeginWrite(const storage::WriteBatch& batch);
  void EndWrite(uint64_t write_id, const storage::WriteBatch& batch);
  // Call it after a range deletion or an ingestion, before the affected ranges are scanned.
  void ClearRuns();

 private:
  struct Entry {
    TombstoneRun run;
    // The run may contradict the writes up to this one, and so is unusable until they have ended.
    uint64_t last_write_id;
  };
  using EntryMap = std::map<std::string, Entry, std::less<>>;  // By the beginning of the run.

  bool IsUsable(const Entry& entry) const {
    return pending_write_ids_.empty() || *pending_write_ids_.begin() > entry.last_write_id;
  }
  // Returns the first entry that ends after `key`.
  EntryMap::iterator FindEntryFrom(std::string_view key);
  void InsertEntry(Entry entry);
  Entry ExtractEntry(EntryMap::iterator position);
  void MergeWithPredecessor(EntryMap::iterator position, size_t run_cost_max);
  void InvalidateKey(std::string_view key, bool is_deletion);

  std::mutex mutex_;  // Guards all members, and those of the readers.
  EntryMap entries_;
  size_t entry_bytes_ = 0;
  uint64_t last_write_id_ = 0;
  std::flat_set<uint64_t> pending_write_ids_;
  boost::intrusive::list<Reader> readers_;
};

}  // namespace gyre::replication
