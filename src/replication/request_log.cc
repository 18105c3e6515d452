#include "src/replication/request_log.h"

#include "src/api/request_id.h"
#include "src/replication/encoding.h"

namespace gyre::replication {

std::string EncodeRequestLog(const RequestLog& log) {
  if (log.ballot == storage::Timestamp()) return "";
  std::string bytes = storage::EncodeTimestamp(log.ballot);
  AppendVarints(bytes, log.pruned_through);
  for (const std::string_view section : {log.recent_updates, log.tentative, log.decided})
    AppendSection(bytes, section);
  return bytes;
}

std::optional<RequestLog> DecodeRequestLog(std::string_view bytes) {
  RequestLog log;
  if (bytes.empty()) return log;
  const bool is_valid =
      ConsumeTimestamp(bytes, log.ballot) && log.ballot.hlc != 0 &&
      ConsumeVarints(bytes, log.pruned_through) && ConsumeSection(bytes, log.recent_updates) &&
      log.recent_updates.size() % sizeof(storage::Timestamp) == 0 &&
      ConsumeSection(bytes, log.tentative) && ConsumeSection(bytes, log.decided) && bytes.empty();
  return is_valid ? std::optional(log) : std::nullopt;
}

storage::Timestamp ExtractLogBallot(std::string_view log) {
  storage::Timestamp ballot;
  ConsumeTimestamp(log, ballot);
  return ballot;
}

void AppendLogEntry(const LogEntry& entry, std::string& entries) {
  entries.append(entry.request_id);
  AppendVarints(entries, entry.request_hash);
  AppendSection(entries, entry.outcome);
}

bool ConsumeLogEntry(std::string_view& entries, LogEntry& entry) {
  return ConsumeBytes(entries, kRequestIdBytes, entry.request_id) &&
         ConsumeVarints(entries, entry.request_hash) && ConsumeSection(entries, entry.outcome);
}

}  // namespace gyre::replication
