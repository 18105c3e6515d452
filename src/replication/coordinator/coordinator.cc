#include "src/replication/coordinator/coordinator.h"

namespace gyre::replication {
namespace {

using Opcode = ReplicaRequest::Opcode;
using storage::Record;

}  // namespace

Coordinator::Coordinator(Loop& loop, messaging::HybridLogicalClock& clock,
                         QuorumClient& quorum_client, ExpiryClock expiry_clock,
                         RequestIdClock id_clock, const ReplicationOptions& options)
    : loop_(loop),
      clock_(clock),
      quorum_client_(quorum_client),
      expiry_clock_(expiry_clock),
      id_clock_(id_clock),
      proposer_(loop, clock, quorum_client),
      quorum_rmw_executor_(loop, Proposer(loop, clock, quorum_client), expiry_clock_, id_clock_,
                           intent_resolver_),
      all_rmw_executor_(loop, Proposer(loop, clock, quorum_client), expiry_clock_, id_clock_,
                        intent_resolver_),
      read_coalescing_enabled_(options.hot_key_mitigation_enabled),
      read_coalescer_(loop, [this](const ItemOperation& get_operation, RequestContext context) {
        return ReadItem(get_operation.key, get_operation.level, context);
      }) {}

Task<Result<ItemResult>> Coordinator::ExecuteOperation(const ItemOperation& operation,
                                                       RequestContext context) {
  if (operation.IsReadModifyWrite())
    return GetRmwExecutor(operation.level).ExecuteOperation(operation, context);
  if (operation.kind != ItemOperation::Kind::kGet) return WriteItem(operation, context);
  return read_coalescing_enabled_ ? read_coalescer_.ReadItem(operation, context)
                                  : ReadItem(operation.key, operation.level, context);
}

bool Coordinator::IsOrderPreserved(const ItemOperation& earlier, const ItemOperation& later) const {
  const bool is_same_queue = earlier.IsReadModifyWrite()
                                 ? later.IsReadModifyWrite()
                                 : read_coalescing_enabled_ &&
                                       earlier.kind == ItemOperation::Kind::kGet &&
                                       later.kind == ItemOperation::Kind::kGet;
  return is_same_queue && earlier.level == later.level && earlier.key == later.key;
}

Task<Result<ItemResult>> Coordinator::ReadItem(std::string_view key, ConsistencyLevel level,
                                               RequestContext context, uint64_t* low_watermark) {
  const ReplicaRequest request{
      .opcode = Opcode::kRead,
      .key = key,
      .bound = low_watermark != nullptr ? ReplicaRequest::kReturnLowWatermark : 0};
  QuorumResult read_result = co_await quorum_client_.SendToQuorum(request, level, context);
  Record latest;
  while (true) {
    if (!read_result.status.ok()) co_return MakeError(std::move(read_result.status));
    if (low_watermark != nullptr) *low_watermark = read_result.min_low_watermark;
    latest = storage::DecodeTrustedRecord(read_result.latest_record);
    if (latest.intent.empty() || !HasPendingWrite(latest) || level == ConsistencyLevel::kOne) break;
    Result<ItemResult> resolution =
        co_await intent_resolver_.ResolveIntent(key, read_result.latest_record, context);
    // Returning the committed state keeps a stream of transactions from starving the read.
    if (!resolution ||
        (!resolution->record.empty() &&
         !MayHaveExpired(storage::DecodeTrustedRecord(resolution->record), read_result)))
      co_return resolution;
    read_result = co_await quorum_client_.SendToQuorum(request, level, context);
  }

  bool is_expired = MayHaveExpired(latest, read_result);
  if (is_expired && level == ConsistencyLevel::kOne) co_return ItemResult();
  if (is_expired) {
    const absl::StatusOr<bool> is_past_expiry =
        co_await expiry_clock_.IsExpiredByQuorum(key, read_result, latest.expiry_micros, context);
    if (!is_past_expiry.ok()) co_return MakeError(is_past_expiry.status());
    is_expired = *is_past_expiry;
  }
  if (!is_expired) {
    if (read_result.IsUnanimous() || level == ConsistencyLevel::kOne)
      co_return ItemResult{std::move(read_result.latest_record)};
    // Read repair (the ABD write-back phase): unless a quorum stores the record that this read
    // returns, a later read could miss it.
    QuorumResult write_result = co_await quorum_client_.SendToQuorum(
        MakeWriteRequest(key, read_result.latest_record), level, context);
    if (write_result.status.ok()) co_return ItemResult{std::move(read_result.latest_record)};
    if (!write_result.is_rejected) co_return MakeError(std::move(write_result.status));
  }
  const ItemOperation get_operation{
      .level = level,
      .key = std::string(key),
      .confirmed_expiry_micros = is_expired ? latest.expiry_micros : 0};
  co_return co_await GetRmwExecutor(level).ExecuteOperation(get_operation, context);
}

Task<Result<ItemResult>> Coordinator::WriteItem(const ItemOperation& operation,
                                                RequestContext context) {
  const ConsistencyLevel level = operation.level;
  const ReplicaRequest clock_request{
      .opcode = Opcode::kGetClock,
      .range = storage::GetRangeId(operation.key, quorum_client_.GetRing()->GetRangeCount()),
      .bound = operation.CanStoreValue() ? ReplicaRequest::kWillStoreValue : 0};
  for (bool is_write_sent = false;; is_write_sent = true) {
    // ABD query phase: every completed write is stored on a quorum, so a timestamp above a quorum's
    // hybrid logical clocks is above all completed writes.
    QuorumResult quorum_result =
        co_await quorum_client_.SendToQuorum(clock_request, level, context);
    if (!quorum_result.status.ok())
      co_return MakeError(std::move(quorum_result.status), is_write_sent);
    uint64_t expiry_micros = operation.expiry.expiry_micros;
    if (operation.expiry.ttl != 0s) {
      const absl::StatusOr<uint64_t> now =
          co_await expiry_clock_.ReadQuorumTime(operation.key, quorum_result, context);
      if (!now.ok()) co_return MakeError(now.status(), is_write_sent);
      expiry_micros = *now + operation.expiry.ttl.count();
    }

    if (context.IsExpired(loop_.GetTime()))
      co_return MakeError(context.MakeExpiryError(), is_write_sent);
    const Timestamp timestamp = proposer_.GenerateTimestampAbove(
        level == ConsistencyLevel::kOne ? clock_.GetTime(loop_) : quorum_result.max_clock);
    const bool has_value = operation.kind == ItemOperation::Kind::kPut;
    std::string record = storage::EncodeRecord(
        {timestamp, timestamp, timestamp, has_value, expiry_micros, operation.value});
    quorum_result = co_await quorum_client_.SendToQuorum(MakeWriteRequest(operation.key, record),
                                                         level, context);
    if (quorum_result.status.ok()) co_return ItemResult{std::move(record)};
    if (!quorum_result.is_rejected) co_return MakeError(std::move(quorum_result.status), true);
    // At level ONE, retry with a new timestamp: the rejection has advanced the clock, and there is
    // no ordering guarantee to preserve.
    if (level != ConsistencyLevel::kOne) {
      co_return co_await CompleteRejectedWrite(operation, std::move(record), context);
    }
  }
}

// The rejected write may have reached some replicas and been read there, so it must keep its
// version.
Task<Result<ItemResult>> Coordinator::CompleteRejectedWrite(const ItemOperation& operation,
                                                            std::string record,
                                                            RequestContext context) {
  const Record put_record = storage::DecodeTrustedRecord(record);
  const auto change_function = [&](const PreparedRound& round) -> Task<Proposer::ChangeResult> {
    const Record latest = round.GetRecord();
    // The write took effect, or is linearized before the write that replaced it.
    if (latest.base_version >= put_record.base_version) co_return round.EncodeProposal(latest);
    // The write may have taken effect and then been deleted and purged, which cannot be detected.
    if (put_record.timestamp.hlc <= round.state.max_low_watermark) {
      co_return std::unexpected(absl::UnavailableError(
          "cannot determine whether the write was applied: it was delayed until the range's low "
          "watermark passed its timestamp"));
    }
    co_return round.EncodeProposal(put_record);
  };

  // A quorum read often proves the same without a promise, which would reject other puts.
  const QuorumResult read_result = co_await quorum_client_.SendToQuorum(
      {.opcode = Opcode::kRead, .key = operation.key}, operation.level, context);
  if (!read_result.status.ok() || !read_result.IsUnanimous() ||
      storage::DecodeTrustedRecord(read_result.latest_record).base_version <
          put_record.base_version) {
    Result<ItemResult> round_result = co_await proposer_.RunPaxosRound(
        operation.key, {operation.level}, context, change_function);
    if (!round_result) co_return MakeError(round_result.error().status, true);
  }
  co_return ItemResult{std::move(record)};
}

}  // namespace gyre::replication
