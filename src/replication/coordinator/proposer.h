#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/task.h"
#include "src/messaging/hybrid_logical_clock.h"
#include "src/replication/operation.h"
#include "src/replication/quorum/quorum_client.h"
#include "src/replication/request_log.h"

namespace gyre::replication {

// A ballot, and the replies to its prepare request.
struct PreparedRound {
  // What a round adds to the item's request log.
  struct LogAdditions {
    bool is_update = false;  // The round's ballot enters the update history.
    std::string_view tentative = {};
    std::string_view decided = {};
  };

  // These views point into `state`.
  storage::Record GetRecord() const { return storage::DecodeTrustedRecord(state.latest_record); }
  RequestLog GetLog() const { return *DecodeRequestLog(state.latest_log); }
  // Returns the entries of the log and of the result rows, by request id.
  absl::flat_hash_map<std::string_view, LogEntry> IndexEntries() const;

  // Encodes `record` with the ballot as its timestamp, and with the next request log.
  std::string EncodeProposal(storage::Record record, const LogAdditions& additions) const;
  std::string EncodeProposal(const storage::Record& record) const {
    return EncodeProposal(record, LogAdditions());
  }

  Timestamp ballot = {};
  QuorumResult state = {};
  bool has_request_log = false;  // Decided by the epoch of the prepare.
  bool is_system_key = false;
};

struct PrepareOptions {
  ConsistencyLevel level = ConsistencyLevel::kQuorum;
  uint64_t flags = 0;                 // Of ReplicaRequest.
  std::string_view request_ids = {};  // Concatenated. Their result rows are looked up.
};

// The CASPaxos proposer. Also generates the timestamps of plain writes, since ballots and write
// timestamps are the same hybrid logical clock values. Keys must outlive the task. Confined to one
// event loop.
class Proposer {
 public:
  // Proposer ids are multiples of this, so that no ballot lies between another and its successors.
  static constexpr uint64_t kProposerIdStride = 4;

  // The CASPaxos change function: returns the proposal for a prepared round. Returning nullopt
  // retries without backoff.
  using ChangeResult = std::expected<std::optional<std::string>, absl::Status>;
  using ChangeFunction = absl::FunctionRef<Task<ChangeResult>(const PreparedRound& round)>;

  Proposer(Loop& loop, messaging::HybridLogicalClock& clock, QuorumClient& quorum_client);

  // Returns a unique timestamp whose HLC is above `hlc`.
  Timestamp GenerateTimestampAbove(uint64_t hlc);

  // Prepares a new ballot, which is `ballot_lead` ahead of the clock.
  Task<PreparedRound> Prepare(std::string_view key, PrepareOptions options, Duration ballot_lead,
                              RequestContext context);
  // Runs a CASPaxos round: prepare, `change_function`, accept. Retries with a higher ballot until
  // an accept succeeds or `context` expires. After a failure, the caller must determine
  // `may_have_applied`.
  Task<Result<ItemResult>> RunPaxosRound(std::string_view key, PrepareOptions options,
                                         RequestContext context, ChangeFunction change_function);
  // Runs a round with the identity function: rewrites the item, unchanged, with a timestamp above
  // the quorum's promises and low watermarks.
  Task<Result<ItemResult>> RunIdentityRound(std::string_view key, ConsistencyLevel level,
                                            RequestContext context);

 private:
  Loop& loop_;
  messaging::HybridLogicalClock& clock_;
  QuorumClient& quorum_client_;
  Timestamp last_timestamp_;
};

}  // namespace gyre::replication
