#include "src/replication/coordinator/proposer.h"

#include <algorithm>

#include "runtime/backoff.h"
#include "runtime/synchronization.h"
#include "src/replication/coordinator/update_history.h"

namespace gyre::replication {
namespace {

constexpr Duration kBackoffMin = 1ms;
constexpr Duration kBackoffMax = 128ms;

Task<Proposer::ChangeResult> ApplyIdentityChange(const PreparedRound& round) {
  co_return round.EncodeProposal(round.GetRecord());
}

}  // namespace

absl::flat_hash_map<std::string_view, LogEntry> PreparedRound::IndexEntries() const {
  const RequestLog log = GetLog();
  absl::flat_hash_map<std::string_view, LogEntry> index;
  for (std::string_view entries :
       {std::string_view(state.result_entries), log.decided, log.tentative}) {
    for (LogEntry entry; ConsumeLogEntry(entries, entry);)
      index.try_emplace(entry.request_id, entry);
  }
  return index;
}

std::string PreparedRound::EncodeProposal(storage::Record record,
                                          const LogAdditions& additions) const {
  record.timestamp = ballot;
  record.request_log = {};
  RequestLog log = GetLog();
  // A log that the whole quorum has can no longer be lost, and its decided entries are stored as
  // result rows there.
  if (!state.do_logs_differ) log.decided = std::exchange(log.tentative, {});
  const std::string tentative = std::string(log.tentative).append(additions.tentative);
  const std::string decided = std::string(log.decided).append(additions.decided);
  // Even an empty log is written, to supersede an older one that only a minority has. A transaction
  // record has no tentative entries to supersede.
  if (!has_request_log || (is_system_key && decided.empty())) return storage::EncodeRecord(record);
  const UpdateHistory history =
      additions.is_update ? ExtendHistory(log, ballot)
                          : UpdateHistory{std::string(log.recent_updates), log.pruned_through};
  const std::string next_log = EncodeRequestLog(
      {ballot, history.pruned_through, history.recent_updates, tentative, decided});
  record.request_log = next_log;
  return storage::EncodeRecord(record);
}

Proposer::Proposer(Loop& loop, messaging::HybridLogicalClock& clock, QuorumClient& quorum_client)
    : loop_(loop),
      clock_(clock),
      quorum_client_(quorum_client),
      last_timestamp_{0, loop.GenerateRandom() * kProposerIdStride} {}

Timestamp Proposer::GenerateTimestampAbove(uint64_t hlc) {
  last_timestamp_.hlc = std::max(last_timestamp_.hlc, hlc) + 1;
  return last_timestamp_;
}

Task<PreparedRound> Proposer::Prepare(std::string_view key, PrepareOptions options,
                                      Duration ballot_lead, RequestContext context) {
  using Opcode = ReplicaRequest::Opcode;
  PreparedRound round{.ballot = GenerateTimestampAbove(clock_.GetTime(loop_) + ballot_lead.count()),
                      .is_system_key = storage::IsSystemKey(key)};
  const ReplicaRequest request{
      .opcode = options.request_ids.empty() ? Opcode::kPrepare : Opcode::kPrepareWithIds,
      .key = key,
      .timestamp = round.ballot,
      .bound = options.flags,
      .argument = options.request_ids};
  round.state = co_await quorum_client_.SendToQuorum(request, options.level, context);
  round.has_request_log = quorum_client_.GetRing()->HasRequestLogs();
  co_return round;
}

Task<Result<ItemResult>> Proposer::RunPaxosRound(std::string_view key, PrepareOptions options,
                                                 RequestContext context,
                                                 ChangeFunction change_function) {
  ExponentialBackoff backoff(kBackoffMin, kBackoffMax);
  for (Duration ballot_lead = 0ms; !context.IsExpired(loop_.GetTime());) {
    PreparedRound round = co_await Prepare(key, options, ballot_lead, context);
    QuorumResult& quorum_result = round.state;
    if (quorum_result.status.ok()) {
      ChangeResult change = co_await change_function(round);
      if (!change) co_return MakeError(change.error());
      if (!change->has_value()) continue;
      std::string& record = **change;
      quorum_result = co_await quorum_client_.SendToQuorum(MakeWriteRequest(key, record),
                                                           options.level, context);
      if (quorum_result.status.ok()) co_return ItemResult{std::move(record)};
    }
    if (!quorum_result.is_rejected) co_return MakeError(std::move(quorum_result.status));

    // A steady stream of puts would starve a ballot that does not lead the clock by one message
    // delay.
    ballot_lead = backoff.TakeDelay();
    co_await Sleep(loop_, Duration(loop_.GenerateRandom() % ballot_lead.count()), context);
  }
  if (context.IsCancelled()) co_return MakeError(context.MakeExpiryError());
  co_return MakeError(absl::UnavailableError("too many operations are contending for the key"));
}

Task<Result<ItemResult>> Proposer::RunIdentityRound(std::string_view key, ConsistencyLevel level,
                                                    RequestContext context) {
  return RunPaxosRound(key, {level}, context, ApplyIdentityChange);
}

}  // namespace gyre::replication
