#include "src/replication/wire.h"

#include <algorithm>
#include <utility>

#include "src/api/request_id.h"
#include "src/replication/encoding.h"
#include "src/replication/intent.h"
#include "src/replication/request_log.h"

namespace gyre::replication {
namespace {

using Opcode = ReplicaRequest::Opcode;
using ReplyCode = ReplicaReply::ReplyCode;

bool IsSupportedRecord(std::string_view bytes) {
  if (bytes.empty()) return true;
  const std::optional<storage::Record> record = storage::DecodeRecord(bytes);
  return record && (record->request_log.empty() || DecodeRequestLog(record->request_log)) &&
         (record->intent.empty() || DecodeIntent(record->intent));
}

bool HasArgument(Opcode opcode) { return opcode > Opcode::kRestore; }

}  // namespace

void EncodeBatchEntry(const ReplicaRequest& request, std::string& encoded) {
  const std::string_view payload = HasArgument(request.opcode) ? request.argument : request.record;
  AppendVarints(encoded, request.id, request.opcode, request.range, request.timestamp.hlc,
                request.timestamp.proposer_id, request.bound, request.key.size(), payload.size());
  if (!request.key.empty()) encoded.append(request.key).append(payload);
}

bool DecodeBatchEntry(std::string_view& encoded, ReplicaRequest& request) {
  uint64_t opcode = 0;
  uint64_t range = 0;
  uint64_t key_size = 0;
  uint64_t payload_size = 0;
  std::string_view payload;
  if (!ConsumeVarints(encoded, request.id, opcode, range, request.timestamp.hlc,
                      request.timestamp.proposer_id, request.bound, key_size, payload_size) ||
      range >= membership::kRangesMax || !ConsumeBytes(encoded, key_size, request.key) ||
      !ConsumeBytes(encoded, payload_size, payload)) {
    return false;
  }
  request.opcode =
      static_cast<Opcode>(std::min<uint64_t>(opcode, std::to_underlying(Opcode::kUnsupported)));
  request.range = range;
  request.record = HasArgument(request.opcode) ? "" : payload;
  request.argument = HasArgument(request.opcode) ? payload : "";
  if (request.opcode == Opcode::kUnsupported || !IsSupportedRecord(request.record)) {
    request = {.opcode = Opcode::kUnsupported, .id = request.id};
    return true;
  }
  if (request.opcode == Opcode::kPrepareWithIds && payload_size % kRequestIdBytes != 0)
    return false;
  if (request.opcode == Opcode::kInstallRequestLog && !DecodeRequestLog(payload)) return false;
  return request.IsItemRequest() ? key_size >= storage::kItemKeyHeaderBytes : payload_size == 0;
}

void EncodeBatchEntry(const ReplicaReply& reply, std::string& encoded) {
  AppendVarints(encoded, reply.id, reply.code, reply.low_watermark, reply.promise.hlc,
                reply.promise.proposer_id, reply.record.size(), reply.page.size());
  if (!reply.record.empty()) encoded.append(reply.record);
  if (!reply.page.empty()) encoded.append(reply.page);
}

bool DecodeBatchEntry(std::string_view& encoded, ReplicaReply& reply) {
  uint64_t code = 0;
  uint64_t page_size = 0;
  uint64_t record_size = 0;
  if (!ConsumeVarints(encoded, reply.id, code, reply.low_watermark, reply.promise.hlc,
                      reply.promise.proposer_id, record_size, page_size) ||
      !ConsumeBytes(encoded, record_size, reply.record) ||
      !ConsumeBytes(encoded, page_size, reply.page)) {
    return false;
  }
  if (code < std::to_underlying(ReplyCode::kUnsupported) && IsSupportedRecord(reply.record)) {
    reply.code = static_cast<ReplyCode>(code);
  } else {
    reply = {.code = ReplyCode::kUnsupported, .id = reply.id};
  }
  return true;
}

}  // namespace gyre::replication
