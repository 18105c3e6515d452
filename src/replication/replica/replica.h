#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "src/messaging/message_sender.h"
#include "src/replication/replica/local_scan.h"
#include "src/replication/replica/write_queue.h"

namespace gyre::replication {

// The ABD replica and CASPaxos acceptor for the ranges that one event loop owns. It serializes
// epoch checks, watermark updates and writes, and every reply reports only durable state.
class Replica {
 public:
  // Counts handled requests in `request_count`.
  Replica(Loop& loop, LocalStore& store, messaging::HybridLogicalClock& clock,
          messaging::MessageSender& message_sender, const ReplicationOptions& options,
          std::atomic<uint64_t>& request_count);

  // From now on, serves only requests of the epoch of `ring`. `has_current_data` is false if the
  // node has discarded the data that the current layout assigns to it.
  void UpdateRing(membership::RingPtr ring, bool has_current_data);
  // Runs `callback` once everything accepted so far is durable.
  void RunWhenDurable(Callback callback) { write_queue_.RunWhenDurable(0, std::move(callback)); }

  size_t GetUnsyncedBytes() const { return write_queue_.GetUnsyncedBytes(); }

  CommitObserver& GetCommitObserver() { return write_queue_; }

  // Requires a prior call of UpdateRing.
  void HandleRequests(NodeId from, pb::ItemBatch requests);

 private:
  struct RangeState {
    bool is_voter = false;
    // An upper bound on the HLCs that were stored without updating `max_timestamp_by_hash_`: those
    // of earlier runs and of ingested SST files.
    uint64_t blind_write_threshold = 0;
    uint64_t durable_low_watermark = 0;
  };
  struct StoredItem {
    Timestamp promise;
    std::string request_log;
    // These two are valid until the next change to the write queue.
    std::string_view encoded_record;
    storage::Record record;
  };
  struct FutureEpochBatch {
    NodeId from;
    pb::ItemBatch requests;
  };

  void ProcessBatch(NodeId from, pb::ItemBatch& requests);
  void PrefetchState(std::span<const ReplicaRequest> requests);
  void SendReplies(NodeId to, const pb::ItemBatch& requests, std::string encoded,
                   bool wait_until_durable);

  Task<> ServeScans(NodeId from, pb::ItemBatch requests, std::vector<PendingScan> scans);
  ReplicaReply HandleRequest(const ReplicaRequest& request, RangeId range);
  ReplicaReply HandleWrite(const ReplicaRequest& request, RangeId range);
  ReplicaReply HandleAcceptorRequest(const ReplicaRequest& request, RangeId range);
  ReplicaReply HandleRestore(const ReplicaRequest& request, RangeId range);
  void UpdateWatermarks(const ReplicaRequest& request, RangeId range);

  // In replica_request_log.cc.
  // Stores the promise and the request log of `item`.
  void StorePromiseRow(RangeId range, std::string_view key, const StoredItem& item);
  // Stores `log`, with its result rows, if it is newer than that of `item`.
  void AdoptRequestLog(RangeId range, std::string_view key, StoredItem& item, std::string_view log);
  // The same for the log that `record` embeds, unless garbage collection is done with it.
  void AdoptEmbeddedLog(RangeId range, std::string_view key, StoredItem& item,
                        const storage::Record& record);
  // Deletes the promise row, and keeps the entries of its log as result rows.
  void PurgePromiseRow(RangeId range, std::string_view key, const StoredItem& item);
  void StoreResultRows(RangeId range, std::string_view item_key, std::string_view entries,
                       Timestamp timestamp);
  void StoreResultRow(RangeId range, std::string_view key, std::string_view entry,
                      Timestamp timestamp);
  // Handles a copy of another replica's result row.
  ReplicaReply MergeResultRow(const ReplicaRequest& request, RangeId range);
  // Returns ReplicaReply::page, or nullopt on a storage error.
  std::optional<std::string_view> BuildLogPage(const ReplicaRequest& request, RangeId range,
                                               const StoredItem& item);
  void DelayPlainWrites(std::string_view key);
  bool IsDelayed(std::string_view key, const storage::Record& record) const;

  // Whether the disk may take the record of `request`, if it has one.
  bool HasSpaceFor(const ReplicaRequest& request, RangeId range);
  std::optional<StoredItem> LoadItem(RangeId range, std::string_view key);
  void EnqueuePut(storage::ColumnFamily column_family, RangeId range, std::string_view key,
                  std::string_view value, uint64_t hlc);
  uint64_t& GetMaxTimestampByHash(std::string_view key);

  Loop& loop_;
  LocalStore& store_;
  WatermarkTable& watermarks_;
  const LostKeyTable& lost_keys_;
  messaging::HybridLogicalClock& clock_;
  messaging::MessageSender& message_sender_;
  const ReplicationOptions& options_;
  std::atomic<uint64_t>& request_count_;

  WriteQueue write_queue_;
  membership::RingPtr ring_;
  std::vector<RangeState> ranges_;
  // For each hash slot, the highest HLC stored or promised for any item in it.
  std::vector<uint64_t> max_timestamp_by_hash_;
  uint64_t max_hlc_ = 0;
  std::string page_buffer_;
  // By the hash of an item key: when the delay of its plain writes ends.
  absl::flat_hash_map<uint64_t, Time> delay_end_times_;
  size_t running_scan_batch_count_ = 0;
  // Requests from a later epoch, buffered until this node has fetched that ring.
  std::vector<FutureEpochBatch> future_epoch_batches_;
  size_t future_epoch_bytes_ = 0;
  TaskScope scan_tasks_;
};

}  // namespace gyre::replication
