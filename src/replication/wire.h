#pragma once

// The requests from a coordinator to a replica, the replies, and their batch encoding. Each entry
// consists of its numeric fields and lengths as varints, followed by its byte strings.

#include <cstdint>
#include <string>
#include <string_view>

#include "membership/ring/ring.h"
#include "storage/item_key.h"
#include "storage/record.h"

namespace gyre::replication {

using membership::NodeId;
using membership::RangeId;
using storage::Timestamp;

struct ReplicaRequest {
  enum class Opcode : uint8_t {
    // Range requests.
    kGetClock,                  // Returns only the clock and the low watermark.
    kAdvanceLowWatermark,       // Advances the low watermark to `bound`.
    kAdvanceRepairedWatermark,  // Advances both watermarks to `bound`.
    kActivateRange,  // Local only: advances the low watermark to `bound` and starts voting.
    kScan,  // Returns the durable records selected by the scan request serialized in `key`.
    // Item requests.
    kRead,              // Returns the durable record.
    kGetAcceptorState,  // Returns the record and the promise, reflecting all earlier requests.
    kPrepare,           // Paxos prepare: promises the ballot `timestamp`, and returns the record.
    kWrite,             // ABD write or Paxos accept of `record`.
    kPurgeTombstone,    // Deletes a tombstone and a promise that are at or below `bound`.
    kPurgePromise,      // Deletes only a promise that is at or below `bound`.
    // Local only: stores the promise `timestamp` and `record`, each if it is newer.
    kInstallAcceptorState,
    // The same for an item in a lost key range, but also replaces a newer record at or below
    // `bound`.
    kRestore,
    // Since protocol 3.
    kPrepareWithIds,     // kPrepare that also returns the result rows of the ids in `argument`.
    kInstallRequestLog,  // Local only: stores the log in `argument` if it is newer.
    // Never sent. Stands for a request from a later protocol, of which only `id` is decoded.
    kUnsupported,
  };

  Opcode opcode = Opcode::kGetClock;
  RangeId range = 0;  // Only for range requests. An item's range is computed from `key`.
  std::string_view key = {};
  Timestamp timestamp = {};
  uint64_t bound = 0;
  std::string_view record = {};
  uint64_t id = 0;                 // Echoed in the reply.
  std::string_view argument = {};  // Replaces `record` for the opcodes of protocol 3.

  // Flags in `bound`. For kGetClock or a prepare: the operation will store a new value. A replica
  // that is low on disk space fails such a request, so that the operation is known not to have
  // applied.
  static constexpr uint64_t kWillStoreValue = 1;
  // For a prepare: briefly delay the item's plain writes, which would abort a transaction.
  static constexpr uint64_t kDelayPlainWrites = 2;
  // For kRead: also return the durable low watermark.
  static constexpr uint64_t kReturnLowWatermark = 4;

  bool IsPrepare() const { return opcode == Opcode::kPrepare || opcode == Opcode::kPrepareWithIds; }
  bool WillStoreValue() const {
    return (opcode == Opcode::kGetClock || IsPrepare()) && (bound & kWillStoreValue) != 0;
  }

  bool IsItemRequest() const { return opcode >= Opcode::kRead && opcode != Opcode::kUnsupported; }
  RangeId ComputeRangeId(const membership::Ring& ring) const {
    return IsItemRequest() ? storage::GetRangeId(key, ring.GetRangeCount()) : range;
  }
};

inline ReplicaRequest MakeWriteRequest(std::string_view key, std::string_view record) {
  return {.opcode = ReplicaRequest::Opcode::kWrite, .key = key, .record = record};
}

struct ReplicaReply {
  enum class ReplyCode : uint8_t {
    kOk,
    kRejected,         // A promise or the low watermark forbids the request. Permanent.
    kNotReady,         // The replica is overloaded or does not vote on the range yet. Retryable.
    kStorageError,     // The replica's disk is full or corrupt.
    kKeyspaceDropped,  // The item's keyspace has been dropped.
    kUnsupported,      // The request, or else this reply, is from a later protocol.
  };

  ReplyCode code = ReplyCode::kOk;
  uint64_t low_watermark = 0;
  Timestamp promise = {};
  std::string_view record = {};
  // For kScan: the serialized scan response. With an acceptor's state: nothing, or a section with
  // the item's request log, followed by the entries of the requested result rows.
  std::string_view page = {};
  uint64_t id = 0;
};

void EncodeBatchEntry(const ReplicaRequest& request, std::string& encoded);
void EncodeBatchEntry(const ReplicaReply& reply, std::string& encoded);

// Consumes one entry from the front of `encoded`; the decoded views point into that buffer. Returns
// false at the end of input or if the entry is malformed. An entry with an unknown opcode, code or
// record format is decoded as kUnsupported. A decoded record is well-formed.
bool DecodeBatchEntry(std::string_view& encoded, ReplicaRequest& request);
bool DecodeBatchEntry(std::string_view& encoded, ReplicaReply& reply);

// The size charged for each item in a scan page, in addition to its key and record.
inline constexpr size_t kScanItemOverheadBytes = 48;
// A request batch is sent as soon as it reaches this size.
inline constexpr size_t kBatchFlushBytes = size_t{1} << 20;
// A small request batch can produce gigabytes of replies. Once its replies reach this size, the
// remaining requests get kNotReady.
inline constexpr size_t kReplyBytesMax = size_t{8} << 20;

}  // namespace gyre::replication
