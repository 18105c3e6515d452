#pragma once

// An item's request log tells which updates have taken effect. Every CASPaxos round embeds the next
// log in its record, and a replica copies it next to the item's promise, where a plain write does
// not replace it. See docs/protocol.md.
//
// A log is its ballot, `pruned_through` as a varint, and three sections. An entry is its id, its
// hash as a varint, and a section with its outcome.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "storage/record.h"

namespace gyre::replication {

struct LogEntry {
  std::string_view request_id;
  uint64_t request_hash = 0;
  std::string_view outcome;  // A serialized pb::Outcome.
};

// A non-owning view. The default value, encoded as an empty string, is the absence of a log.
struct RequestLog {
  storage::Timestamp ballot;  // Of the round that wrote it.
  // The ballots of recent rounds, as in storage::Record, for updates without a request id.
  uint64_t pruned_through = 0;
  std::string_view recent_updates = {};
  // Lists of entries. A tentative one can still be lost with its log. A decided one has been on a
  // quorum, and a replica stores it as a result row when it stores the log.
  std::string_view tentative = {};
  std::string_view decided = {};
};

std::string EncodeRequestLog(const RequestLog& log);
// Returns nullopt if `bytes` is malformed.
std::optional<RequestLog> DecodeRequestLog(std::string_view bytes);
// Returns the ballot of the encoded `log`, or the zero timestamp if there is none.
storage::Timestamp ExtractLogBallot(std::string_view log);

void AppendLogEntry(const LogEntry& entry, std::string& entries);
// Consumes one entry from the front of `entries`. Returns false at the end, or if it is malformed.
bool ConsumeLogEntry(std::string_view& entries, LogEntry& entry);

}  // namespace gyre::replication
