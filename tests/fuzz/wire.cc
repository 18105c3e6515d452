// Fuzzes the encoded batches between coordinators and replicas. The first byte selects requests or
// replies.

#include "src/replication/wire.h"

#include <tuple>

#include "src/api/request_id.h"
#include "src/replication/intent.h"
#include "src/replication/request_log.h"
#include "tests/fuzz/target.h"

namespace gyre::fuzz {
namespace {

using replication::ReplicaReply;
using replication::ReplicaRequest;

auto TieFields(const ReplicaRequest& entry) {
  return std::tie(entry.opcode, entry.range, entry.key, entry.timestamp, entry.bound, entry.record,
                  entry.id, entry.argument);
}

auto TieFields(const ReplicaReply& entry) {
  return std::tie(entry.code, entry.low_watermark, entry.promise, entry.record, entry.page,
                  entry.id);
}

// The invariants that receivers rely on.
bool IsValidEntry(const ReplicaRequest& request) {
  return request.opcode <= ReplicaRequest::Opcode::kUnsupported &&
         request.range < membership::kRangesMax &&
         (!request.IsItemRequest() || request.key.size() >= storage::kItemKeyHeaderBytes);
}

bool IsValidEntry(const ReplicaReply& reply) {
  return reply.code <= ReplicaReply::ReplyCode::kUnsupported;
}

void TestRecordSections(const storage::Record& record) {
  GYRE_CHECK(record.intent.empty() ||
             replication::EncodeIntent(*replication::DecodeIntent(record.intent)) == record.intent);
  const replication::RequestLog log = replication::DecodeRequestLog(record.request_log).value();
  GYRE_CHECK(log.ballot == replication::ExtractLogBallot(record.request_log));
  for (std::string_view entries : {log.tentative, log.decided}) {
    for (replication::LogEntry entry; ConsumeLogEntry(entries, entry);)
      GYRE_CHECK(entry.request_id.size() == kRequestIdBytes);
  }
}

template <typename Entry>
bool TestBatch(std::string_view encoded) {
  while (!encoded.empty()) {
    const size_t previous_size = encoded.size();
    Entry entry;
    if (!DecodeBatchEntry(encoded, entry)) return false;
    GYRE_CHECK(encoded.size() < previous_size && IsValidEntry(entry) &&
               storage::DecodeRecord(entry.record));
    TestRecordSections(storage::DecodeTrustedRecord(entry.record));

    std::string reencoded;
    EncodeBatchEntry(entry, reencoded);
    std::string_view remaining = reencoded;
    Entry decoded;
    GYRE_CHECK(DecodeBatchEntry(remaining, decoded) && remaining.empty() &&
               TieFields(decoded) == TieFields(entry));
  }
  return true;
}

}  // namespace

std::vector<std::string> MakeSeedInputs() {
  using enum ReplicaRequest::Opcode;
  const storage::Timestamp timestamp{1'800'000'000'000'000, UINT64_MAX};
  const std::string key = storage::MakeItemKey(1, "cart", "apples");
  const std::string record =
      storage::EncodeRecord({timestamp, timestamp, timestamp, true, 0, "value"});
  std::string requests = "\x02";
  EncodeBatchEntry(
      ReplicaRequest{.opcode = kAdvanceLowWatermark, .range = 65535, .bound = 9, .id = 1},
      requests);
  EncodeBatchEntry(ReplicaRequest{.opcode = kScan, .range = 3, .key = "list", .id = 2}, requests);
  EncodeBatchEntry(ReplicaRequest{.opcode = kPrepare, .key = key, .timestamp = timestamp, .id = 3},
                   requests);
  EncodeBatchEntry(ReplicaRequest{.opcode = kWrite, .key = key, .record = record, .id = 300},
                   requests);
  const std::string id(kRequestIdBytes, 'i');
  std::string entries;
  replication::AppendLogEntry({id, 7, "outcome"}, entries);
  const std::string log = replication::EncodeRequestLog(
      {timestamp, 5, storage::EncodeTimestamp(timestamp), entries, entries});
  const std::string intent = replication::EncodeIntent({id, timestamp, record});
  const std::string locked_record =
      storage::EncodeRecord({.timestamp = timestamp, .request_log = log, .intent = intent});
  EncodeBatchEntry(ReplicaRequest{.opcode = kWrite, .key = key, .record = locked_record}, requests);
  EncodeBatchEntry(ReplicaRequest{.opcode = kPrepareWithIds, .key = key, .argument = id}, requests);
  EncodeBatchEntry(ReplicaRequest{.opcode = kInstallRequestLog, .key = key, .argument = log},
                   requests);
  std::string replies = "\x01";
  EncodeBatchEntry(
      ReplicaReply{.low_watermark = 5, .promise = timestamp, .record = record, .id = 1}, replies);
  EncodeBatchEntry(
      ReplicaReply{.code = ReplicaReply::ReplyCode::kKeyspaceDropped, .page = "page", .id = 2},
      replies);
  return {requests, replies};
}

bool TestInput(std::string_view bytes) {
  return ConsumeByte(bytes) % 2 == 0 ? TestBatch<ReplicaRequest>(bytes)
                                     : TestBatch<ReplicaReply>(bytes);
}

}  // namespace gyre::fuzz
