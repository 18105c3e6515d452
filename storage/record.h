#pragma once

// The record: a replica's state for one item, in the encoding used both on disk and between nodes.
// Numbers are little-endian:
//
//   1 byte    flags for the parts present: 1 value, 2 versions, 4 expiry, 8 update history,
//             16 request log, 32 intent
//   16 bytes  timestamp
//   32 bytes  version and base_version, omitted if both equal the timestamp
//   8 bytes   expiry_micros, omitted if 0
//   9+ bytes  update history, if any: pruned_through, a count, and that many recent_updates
//   4+ bytes  the length and the bytes of the request log, if any
//   4+ bytes  the length and the bytes of the intent, if any
//   ...       value

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gyre::storage {

// Orders the writes of an item, and serves as its Paxos ballot. Unique to each write. `hlc` is a
// hybrid logical clock value, and `proposer_id` breaks ties.
struct Timestamp {
  uint64_t hlc = 0;
  uint64_t proposer_id = 0;

  auto operator<=>(const Timestamp&) const = default;
};

std::string EncodeTimestamp(Timestamp timestamp);
// Returns the zero timestamp if `bytes` is empty, and nullopt for any other invalid length.
std::optional<Timestamp> DecodeTimestamp(std::string_view bytes);

inline constexpr size_t kRecentUpdatesMax = 64;

// A non-owning view of a record. The default value, encoded as an empty string, represents an item
// that was never written.
struct Record {
  Timestamp timestamp;
  Timestamp version;  // The version that clients see. Unchanged by a rewrite with a new timestamp.
  Timestamp base_version;  // The timestamp of the last blind write from which the value derives.
  bool has_value = false;  // False for a tombstone.
  uint64_t expiry_micros = 0;  // Wall time. 0 means never.
  std::string_view value = {};
  // The updates after `base_version` and before `version`: the encoded versions of the recent ones,
  // and an upper bound on the `hlc` of those pruned from that list. See
  // src/replication/coordinator/update_history.h.
  std::string_view recent_updates = {};
  uint64_t pruned_through = 0;
  // Since format 3; see src/replication/request_log.h and src/replication/intent.h.
  std::string_view request_log = {};
  std::string_view intent = {};

  // A record without a value is not a tombstone while a transaction may still give it one.
  bool IsTombstone() const { return !has_value && intent.empty(); }
};

std::string EncodeRecord(const Record& record);
size_t ComputeEncodedSize(const Record& record);
// The result points into `bytes`. Returns nullopt if `bytes` is malformed.
std::optional<Record> DecodeRecord(std::string_view bytes);
// `bytes` must have passed DecodeRecord or come from EncodeRecord. Aborts if it is malformed.
Record DecodeTrustedRecord(std::string_view bytes);

}  // namespace gyre::storage
