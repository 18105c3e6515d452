#include "src/replication/coordinator/intent_resolver.h"

#include <utility>

#include "gyre/internal/stored.pb.h"
#include "runtime/backoff.h"
#include "src/replication/coordinator/coordinator.h"

namespace gyre::replication {
namespace {

using storage::Record;

constexpr Duration kDecisionTimeout = 50ms;
constexpr Duration kPollIntervalMin = 500us;
constexpr Duration kPollIntervalMax = 8ms;

// A record that a round wrote is followed without a prepare, under a ballot that no proposer has.
// Its promise covers that ballot, and every node derives the same successor. A commit is ordered
// above an abort, because a slow resolver takes a retired transaction for an aborted one.
Timestamp MakeSuccessorBallot(Timestamp ballot, bool is_committed) {
  static_assert(Proposer::kProposerIdStride > 2);
  return {ballot.hlc, ballot.proposer_id + (is_committed ? 2 : 1)};
}

Record RemoveIntent(Record record, bool is_committed) {
  const Record next = storage::DecodeTrustedRecord(DecodeIntent(record.intent)->next_record);
  const bool has_changed = is_committed && HasPendingWrite(record);
  record.intent = {};
  if (!has_changed) return record;
  return {.timestamp = record.timestamp,
          .version = next.version,
          .base_version = record.base_version,
          .has_value = next.has_value,
          .expiry_micros = next.expiry_micros,
          .value = next.value,
          .pruned_through = record.timestamp.hlc,
          .request_log = record.request_log};
}

}  // namespace

Task<Result<ItemResult>> IntentResolver::ResolveIntent(std::string_view key, std::string record,
                                                       RequestContext context) {
  const Record item = storage::DecodeTrustedRecord(record);
  const absl::StatusOr<Decision> decision = co_await WaitForDecision(key, item, context);
  if (!decision.ok()) co_return MakeError(decision.status());
  if (*decision == Decision::kIntentGone) co_return ItemResult();
  const bool is_committed = *decision == Decision::kCommitted;
  ItemResult result;
  if (is_committed && HasPendingWrite(item))
    result.record = storage::EncodeRecord(RemoveIntent(item, is_committed));
  const absl::Status status = co_await ApplyDecision(key, std::move(record), is_committed, context);
  if (!status.ok()) co_return MakeError(status);
  co_return result;
}

Task<absl::StatusOr<IntentResolver::Decision>> IntentResolver::WaitForDecision(
    std::string_view key, const Record& item, RequestContext context) {
  const Intent intent = *DecodeIntent(item.intent);
  QuorumClient& quorum_client = coordinator_.GetQuorumClient();
  Loop& loop = quorum_client.GetLoop();
  const std::string transaction_key = MakeTransactionKey(intent.request_id);
  const Time timeout = loop.GetTime() + kDecisionTimeout;
  for (ExponentialBackoff backoff(kPollIntervalMin, kPollIntervalMax);
       !context.IsExpired(loop.GetTime());) {
    // The round either completes the attempt's commit, or prevents it for good.
    Task<Result<ItemResult>> read =
        loop.GetTime() < timeout
            ? coordinator_.ReadItem(transaction_key, ConsistencyLevel::kQuorum, context)
            : coordinator_.GetProposer().RunIdentityRound(transaction_key,
                                                          ConsistencyLevel::kQuorum, context);
    const Result<ItemResult> read_result = co_await read;
    if (!read_result) co_return read_result.error().status;
    const Record transaction_record = storage::DecodeTrustedRecord(read_result->record);
    if (transaction_record.has_value && transaction_record.version == intent.attempt)
      co_return Decision::kCommitted;
    if (transaction_record.timestamp > intent.attempt) co_return Decision::kNotCommitted;

    // A coordinator that aborts its attempt only removes the intents.
    co_await Sleep(loop, backoff.TakeDelay(), context);
    const QuorumResult item_state = co_await quorum_client.SendToQuorum(
        {.opcode = ReplicaRequest::Opcode::kRead, .key = key}, ConsistencyLevel::kQuorum, context);
    if (!item_state.status.ok()) co_return item_state.status;
    if (!HasIntentOf(storage::DecodeTrustedRecord(item_state.latest_record), intent.attempt) &&
        item_state.max_timestamp > item.timestamp)
      co_return Decision::kIntentGone;
  }
  if (context.IsCancelled()) co_return context.MakeExpiryError();
  co_return absl::UnavailableError("the request expired while a transaction held the item");
}

Task<absl::Status> IntentResolver::ApplyDecision(std::string_view key, std::string record,
                                                 bool is_committed, RequestContext context) {
  const Record item = storage::DecodeTrustedRecord(record);
  const Timestamp attempt = DecodeIntent(item.intent)->attempt;
  Record successor = RemoveIntent(item, is_committed);
  successor.timestamp = MakeSuccessorBallot(item.timestamp, is_committed);
  const auto change_function = [&](const PreparedRound& round) -> Task<Proposer::ChangeResult> {
    const Record latest = round.GetRecord();
    co_return round.EncodeProposal(HasIntentOf(latest, attempt) ? RemoveIntent(latest, is_committed)
                                                                : latest);
  };
  co_return co_await WriteSuccessor(key, storage::EncodeRecord(successor), change_function,
                                    context);
}

Task<absl::Status> IntentResolver::RetireTransaction(std::string_view key, std::string record,
                                                     RequestContext context) {
  const Record committed = storage::DecodeTrustedRecord(record);
  const pb::TransactionRecord transaction_record = ParseTransactionRecord(committed);
  const auto encode_tombstone = [&](const PreparedRound& round) {
    return round.EncodeProposal({round.ballot, round.ballot, round.ballot},
                                {.decided = transaction_record.log_entry()});
  };
  const auto change_function = [&](const PreparedRound& round) -> Task<Proposer::ChangeResult> {
    co_return encode_tombstone(round);
  };
  const PreparedRound successor{
      .ballot = MakeSuccessorBallot(committed.timestamp, /*is_committed=*/true),
      .has_request_log = true};
  co_return co_await WriteSuccessor(key, encode_tombstone(successor), change_function, context);
}

Task<absl::Status> IntentResolver::FinishAbandoned(std::string_view key, std::string record,
                                                   RequestContext context) {
  if (!storage::IsSystemKey(key))
    co_return GetStatus(co_await ResolveIntent(key, std::move(record), context));
  // `record` may be a commit that no quorum has accepted.
  Result<ItemResult> chosen =
      co_await coordinator_.ReadItem(key, ConsistencyLevel::kQuorum, context);
  if (!chosen || !storage::DecodeTrustedRecord(chosen->record).has_value)
    co_return GetStatus(chosen);
  const pb::TransactionRecord transaction_record =
      ParseTransactionRecord(storage::DecodeTrustedRecord(chosen->record));
  for (const std::string& item_key : transaction_record.item_keys()) {
    // A read resolves the intent. A dropped keyspace has none left.
    const absl::Status status =
        GetStatus(co_await coordinator_.ReadItem(item_key, ConsistencyLevel::kQuorum, context));
    if (!status.ok() && !absl::IsNotFound(status)) co_return status;
  }
  co_return co_await RetireTransaction(key, std::move(chosen->record), context);
}

Task<absl::Status> IntentResolver::WriteSuccessor(std::string_view key, std::string record,
                                                  Proposer::ChangeFunction change_function,
                                                  RequestContext context) {
  const QuorumResult write_result = co_await coordinator_.GetQuorumClient().SendToQuorum(
      MakeWriteRequest(key, record), ConsistencyLevel::kQuorum, context);
  if (!write_result.is_rejected) co_return write_result.status;
  co_return GetStatus(
      co_await coordinator_.GetProposer().RunPaxosRound(key, {}, context, change_function));
}

}  // namespace gyre::replication
