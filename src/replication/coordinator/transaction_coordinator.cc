#include "src/replication/coordinator/transaction_coordinator.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "gyre/internal/stored.pb.h"
#include "runtime/backoff.h"
#include "runtime/format.h"
#include "src/replication/coordinator/coordinator.h"
#include "src/replication/coordinator/outcome.h"
#include "src/replication/coordinator/transaction_evaluation.h"

namespace gyre::replication {
namespace {

using storage::Record;

constexpr ConsistencyLevel kLevel = ConsistencyLevel::kQuorum;
constexpr Duration kBackoffMin = 1ms;
constexpr Duration kBackoffMax = 32ms;
constexpr Duration kFinishTimeout = 5s;
// After this many failed validations, an attempt also locks the items that it only reads.
constexpr int kOptimisticAttemptsMax = 2;
// Larger intents are resolved before the response, while their memory is still reserved.
constexpr size_t kBackgroundIntentBytesMax = size_t{32} << 10;

// Ends an attempt that lost to another operation. Every other error ends the transaction.
absl::Status MakeConflict() { return absl::AbortedError(""); }

absl::Status ClassifyFailure(const QuorumResult& quorum_result) {
  return quorum_result.is_rejected ? MakeConflict() : quorum_result.status;
}

// Runs `tasks` concurrently. Returns a conflict only if there is no other error.
Task<absl::Status> RunAll(std::vector<Task<absl::Status>> tasks) {
  absl::Status first_error;
  for (const absl::Status& status : co_await WhenAll(tasks)) {
    if (!status.ok() && (first_error.ok() || absl::IsAborted(first_error))) first_error = status;
  }
  co_return first_error;
}

}  // namespace

// The state of one call of ExecuteTransaction.
class TransactionCoordinator::TransactionRun {
 public:
  TransactionRun(TransactionCoordinator& owner, const Transaction& transaction,
                 MemoryReserver& memory_reserver, RequestContext context)
      : owner_(owner),
        coordinator_(owner.coordinator_),
        quorum_client_(coordinator_.GetQuorumClient()),
        loop_(quorum_client_.GetLoop()),
        transaction_(transaction),
        memory_reserver_(memory_reserver),
        context_(context),
        is_read_only_(transaction.IsReadOnly()),
        request_id_(is_read_only_ ? "" : transaction.request.id) {
    absl::flat_hash_map<std::string_view, size_t> indexes;
    const auto add_item = [&](std::string_view key) -> Item& {
      const auto [entry, is_new] = indexes.try_emplace(key, items_.size());
      return is_new ? items_.emplace_back(key) : items_[entry->second];
    };
    for (const Condition& condition : transaction.conditions) add_item(condition.key);
    for (const bool succeeded : {true, false}) {
      for (const ItemOperation& operation : transaction.GetBranch(succeeded)) {
        Item& item = add_item(operation.key);
        item.is_written |= operation.kind != ItemOperation::Kind::kGet;
        item.can_store_value |= operation.CanStoreValue();
        item.sets_expiry |= operation.expiry.ttl != 0s || operation.expiry.expiry_micros != 0;
      }
    }
  }

  Task<Result<TransactionResult>> RunWithLocks() {
    // All are requested at once, so the oldest transaction is at the front of each of its queues.
    absl::flat_hash_set<uint64_t> key_hashes;
    AsyncConditionVariable granted(loop_);
    std::vector<LockRequest> locks;
    locks.reserve(items_.size());
    for (const Item& item : items_) {
      const uint64_t key_hash = storage::ComputeHash(item.key);
      if (item.is_written && key_hashes.insert(key_hash).second)
        owner_.lock_queues_.PushBack(key_hash, locks.emplace_back(LockRequest{{}, &granted}));
    }
    while (std::ranges::any_of(locks, &LockRequest::previous) &&
           !context_.IsExpired(loop_.GetTime()))
      co_await granted.Wait(context_);
    const absl::Status status = co_await RunAttempts();
    for (const LockRequest& lock : locks) {
      owner_.lock_queues_.Remove(lock);
      if (lock.previous == nullptr && lock.next != nullptr) lock.next->granted->NotifyAll();
    }
    if (!status.ok()) co_return MakeError(status, /*may_have_applied=*/has_sent_commit_);
    co_return std::move(result_);
  }

 private:
  struct Item {
    std::string_view key;
    bool is_written = false;  // By either branch.
    bool can_store_value = false;
    bool sets_expiry = false;
    // The rest belongs to one attempt. An item that gets an intent is prepared, and any other only
    // has its record in `round`.
    bool is_locked = false;
    PreparedRound round = {};
    uint64_t low_watermark = 0;
    uint64_t now_micros = 0;
    std::string intent_record = {};
  };

  Task<absl::Status> RunAttempts() {
    for (ExponentialBackoff backoff(kBackoffMin, kBackoffMax);
         !context_.IsExpired(loop_.GetTime());) {
      has_waited_ = false;
      const absl::Status status = co_await RunAttempt();
      if (!absl::IsAborted(status)) co_return status;
      if (has_waited_) continue;
      ballot_lead_ = backoff.TakeDelay();
      co_await Sleep(loop_, Duration(loop_.GenerateRandom() % ballot_lead_.count()), context_);
    }
    if (context_.IsCancelled()) co_return context_.MakeExpiryError();
    co_return absl::UnavailableError(
        "too many operations are contending for the transaction's items");
  }

  // Sets `result_` if it returns OK.
  Task<absl::Status> RunAttempt() {
    const bool is_pessimistic = validation_failure_count_ >= kOptimisticAttemptsMax;
    if (request_id_.empty() && (!is_read_only_ || is_pessimistic))
      request_id_ = coordinator_.GetRequestIdClock().GenerateId();
    if (!request_id_.empty()) transaction_key_ = MakeTransactionKey(request_id_);
    read_bytes_ = 0;
    std::vector<Task<absl::Status>> reads;
    record_round_ = {.ballot = coordinator_.GetProposer().GenerateTimestampAbove(0)};
    if (!is_read_only_) reads.push_back(PrepareTransactionRecord());
    for (Item& item : items_) {
      item.is_locked = item.is_written || is_pessimistic;
      item.intent_record.clear();
      reads.push_back(item.is_locked ? PrepareItem(item, is_pessimistic) : ReadItem(item));
    }
    absl::Status status = co_await RunAll(std::move(reads));
    if (!is_read_only_ && record_round_.state.status.ok()) {
      if (record_round_.GetRecord().has_value) co_return co_await CompleteEarlierCommit();
      const auto entries = record_round_.IndexEntries();
      if (const auto entry = entries.find(request_id_); entry != entries.end()) {
        result_ = ReplayOutcome(transaction_, entry->second);
        co_return absl::OkStatus();
      }
      const RequestIdClock& id_clock = coordinator_.GetRequestIdClock();
      const absl::Status id_status = transaction_.request.id.empty()
                                         ? id_clock.CheckRetained(request_id_)
                                         : id_clock.CheckClientId(request_id_, record_round_.state);
      if (!id_status.ok()) co_return id_status;
    }
    if (!status.ok()) co_return status;

    pb::TransactionRecord transaction_record = EvaluateAttempt();
    if (status = ReserveAttemptMemory(); !status.ok()) co_return status;
    status = co_await WriteIntents();
    if (status.ok()) status = co_await ValidateItems();
    if (status.ok() && !is_read_only_) co_return co_await CommitAttempt(transaction_record);
    // Without a commit, the intents can only be discarded. A retry waits for that.
    if (std::ranges::none_of(items_, &Item::is_locked)) co_return status;
    co_await StartFinishing(std::nullopt, /*must_wait=*/absl::IsAborted(status));
    co_return status;
  }

  Task<absl::Status> PrepareTransactionRecord() {
    record_round_ = co_await coordinator_.GetProposer().Prepare(
        transaction_key_, {.request_ids = request_id_}, ballot_lead_, context_);
    co_return ClassifyFailure(record_round_.state);
  }

  Task<absl::Status> PrepareItem(Item& item, bool is_pessimistic) {
    const uint64_t flags = (item.can_store_value ? ReplicaRequest::kWillStoreValue : 0) |
                           (is_pessimistic ? ReplicaRequest::kDelayPlainWrites : 0);
    item.round = co_await coordinator_.GetProposer().Prepare(item.key, {.flags = flags},
                                                             ballot_lead_, context_);
    const QuorumResult& state = item.round.state;
    if (!state.status.ok()) co_return ClassifyFailure(state);
    if (absl::Status status = CountReadBytes(item); !status.ok()) co_return status;
    const Record record = item.round.GetRecord();
    // The attempt holds no intent yet, so waiting cannot deadlock.
    if (!record.intent.empty())
      co_return RestartAfter(co_await coordinator_.GetIntentResolver().ResolveIntent(
          item.key, state.latest_record, context_));
    ExpiryClock& expiry_clock = coordinator_.GetExpiryClock();
    if (MayHaveExpired(record, state)) {
      const absl::StatusOr<bool> is_expired =
          co_await expiry_clock.IsExpiredByQuorum(item.key, state, record.expiry_micros, context_);
      if (!is_expired.ok()) co_return is_expired.status();
      const ItemOperation deleting_get{.key = std::string(item.key),
                                       .confirmed_expiry_micros = record.expiry_micros};
      if (*is_expired)
        co_return RestartAfter(
            co_await coordinator_.GetRmwExecutor(kLevel).ExecuteOperation(deleting_get, context_));
    }
    if (!item.sets_expiry) co_return absl::OkStatus();
    const absl::StatusOr<uint64_t> now =
        co_await expiry_clock.ReadQuorumTime(item.key, state, context_);
    item.now_micros = now.value_or(0);
    co_return now.status();
  }

  absl::Status RestartAfter(const Result<ItemResult>& wait_result) {
    has_waited_ = true;
    return wait_result ? MakeConflict() : wait_result.error().status;
  }

  Task<absl::Status> ReadItem(Item& item) {
    Result<ItemResult> read_result =
        co_await coordinator_.ReadItem(item.key, kLevel, context_, &item.low_watermark);
    if (!read_result) co_return read_result.error().status;
    item.round.state.latest_record = std::move(read_result->record);
    co_return CountReadBytes(item);
  }

  absl::Status CountReadBytes(Item& item) {
    read_bytes_ += item.round.GetRecord().value.size();
    absl::Status status =
        read_bytes_ <= kTransactionReadBytesMax
            ? memory_reserver_.ReserveBytes(read_bytes_)
            : absl::InvalidArgumentError(
                  FormatText("the values of the transaction's items exceed the limit of {} bytes",
                             kTransactionReadBytesMax));
    if (!status.ok()) item.round = {};
    return status;
  }

  absl::Status ReserveAttemptMemory() {
    // An intent is also copied into the batches for the replicas.
    size_t bytes = read_bytes_;
    for (const Item& item : items_) bytes += 3 * item.intent_record.size();
    if (result_) {
      for (const ItemResult& item_result : result_->results) bytes += item_result.CountBytes();
    }
    return memory_reserver_.ReserveBytes(bytes);
  }

  // Sets `result_` and each item's `intent_record`. Returns what a commit would store.
  pb::TransactionRecord EvaluateAttempt() {
    ItemViewMap views;
    views.reserve(items_.size());
    for (const Item& item : items_) views[item.key] = {item.round.GetRecord(), item.now_micros};
    result_ = EvaluateTransaction(
        transaction_, views, [&] { return coordinator_.GetProposer().GenerateTimestampAbove(0); });
    pb::TransactionRecord transaction_record;
    // An unchanged item gets an intent too, since its record may have come from a minority.
    for (Item& item : items_) {
      if (!item.is_locked) continue;
      const ItemView& view = views[item.key];
      const std::string next_record = view.has_changed ? storage::EncodeRecord(view.record) : "";
      const std::string intent = EncodeIntent({request_id_, record_round_.ballot, next_record});
      Record record = item.round.GetRecord();
      record.intent = intent;
      item.intent_record = item.round.EncodeProposal(record);
      if (view.has_changed) transaction_record.add_item_keys(item.key.data(), item.key.size());
    }
    if (!is_read_only_)
      AppendOutcome(transaction_, request_id_, result_, *transaction_record.mutable_log_entry());
    return transaction_record;
  }

  Task<absl::Status> WriteRecord(std::string_view key, std::string_view record) {
    co_return ClassifyFailure(
        co_await quorum_client_.SendToQuorum(MakeWriteRequest(key, record), kLevel, context_));
  }

  Task<absl::Status> WriteIntents() {
    std::vector<Task<absl::Status>> writes;
    for (const Item& item : items_) {
      if (item.is_locked) writes.push_back(WriteRecord(item.key, item.intent_record));
    }
    return RunAll(std::move(writes));
  }

  // The transaction serializes at the start of this phase, when all its intents are in place.
  Task<absl::Status> ValidateItems() {
    if (items_.size() == 1 && !items_.front().is_locked) co_return absl::OkStatus();
    std::vector<Task<absl::Status>> reads;
    reads.reserve(items_.size());
    for (const Item& item : items_) reads.push_back(ValidateItem(item));
    const absl::Status status = co_await RunAll(std::move(reads));
    if (absl::IsAborted(status)) ++validation_failure_count_;
    co_return status;
  }

  Task<absl::Status> ValidateItem(const Item& item) {
    const ReplicaRequest request{.opcode = ReplicaRequest::Opcode::kRead,
                                 .key = item.key,
                                 .bound = ReplicaRequest::kReturnLowWatermark};
    const QuorumResult state = co_await quorum_client_.SendToQuorum(request, kLevel, context_);
    if (!state.status.ok()) co_return state.status;
    const Record latest = storage::DecodeTrustedRecord(state.latest_record);
    if (item.is_locked)
      co_return HasIntentOf(latest, record_round_.ballot) ? absl::OkStatus() : MakeConflict();
    const Record first = item.round.GetRecord();
    if (HasPendingWrite(latest) || latest.has_value != first.has_value) co_return MakeConflict();
    if (latest.version != first.version) co_return MakeConflict();
    // A put, a delete and a purge would leave no trace but the watermark.
    const bool may_have_been_purged =
        !first.has_value && state.min_low_watermark > item.low_watermark;
    co_return may_have_been_purged ? MakeConflict() : absl::OkStatus();
  }

  // A branch without writes commits too, or a delayed attempt could apply after it has been
  // reported.
  Task<absl::Status> CommitAttempt(const pb::TransactionRecord& transaction_record) {
    const Timestamp attempt = record_round_.ballot;
    const std::string value = transaction_record.SerializeAsString();
    std::string record =
        record_round_.EncodeProposal({attempt, attempt, attempt, /*has_value=*/true, 0, value});
    has_sent_commit_ = true;
    const absl::Status status = co_await WriteRecord(transaction_key_, record);
    if (status.ok()) {
      co_await StartFinishing(WrittenRecord(transaction_key_, std::move(record)),
                              /*must_wait=*/false);
    } else {
      uncertain_commit_.emplace(attempt, std::move(result_));
    }
    co_return status;
  }

  // The commit may be on a minority, so it is written again before it is reported. Readers and
  // garbage collection resolve its intents.
  Task<absl::Status> CompleteEarlierCommit() {
    const Record committed = record_round_.GetRecord();
    const std::string record = record_round_.EncodeProposal(committed);
    const absl::Status status = co_await WriteRecord(transaction_key_, record);
    if (!status.ok()) co_return status;
    const pb::TransactionRecord transaction_record = ParseTransactionRecord(committed);
    std::string_view entries = transaction_record.log_entry();
    LogEntry entry;
    ConsumeLogEntry(entries, entry);
    // The entry lacks large values.
    const bool is_own = uncertain_commit_ && uncertain_commit_->first == committed.version;
    result_ = is_own ? std::move(uncertain_commit_->second) : ReplayOutcome(transaction_, entry);
    co_return absl::OkStatus();
  }

  Task<> StartFinishing(std::optional<WrittenRecord> commit, bool must_wait) {
    std::vector<WrittenRecord> intents;
    size_t intent_bytes = 0;
    for (Item& item : items_) {
      intent_bytes += item.intent_record.size();
      if (item.is_locked) intents.emplace_back(item.key, std::move(item.intent_record));
    }
    const auto finished = std::make_shared<AsyncEvent>(loop_);
    owner_.tasks_.Spawn(owner_.FinishAttempt(std::move(intents), std::move(commit), finished));
    if (must_wait || intent_bytes > kBackgroundIntentBytesMax) co_await finished->Wait(context_);
  }

  TransactionCoordinator& owner_;
  Coordinator& coordinator_;
  QuorumClient& quorum_client_;
  Loop& loop_;
  const Transaction& transaction_;
  MemoryReserver& memory_reserver_;
  const RequestContext context_;
  const bool is_read_only_;
  std::string request_id_;  // Empty while a read-only transaction needs no intents.
  std::string transaction_key_;
  std::vector<Item> items_;

  Duration ballot_lead_{0};
  int validation_failure_count_ = 0;
  bool has_sent_commit_ = false;
  // The last attempt whose commit failed, and so may yet succeed, with its result.
  std::optional<std::pair<Timestamp, Result<TransactionResult>>> uncertain_commit_;

  // These belong to one attempt.
  PreparedRound record_round_;  // Its ballot identifies the attempt.
  size_t read_bytes_ = 0;
  bool has_waited_ = false;
  Result<TransactionResult> result_;
};

Task<Result<TransactionResult>> TransactionCoordinator::ExecuteTransaction(
    const Transaction& transaction, MemoryReserver& memory_reserver, RequestContext context) {
  TransactionRun run(*this, transaction, memory_reserver, context);
  co_return co_await run.RunWithLocks();
}

// After a failure, readers and garbage collection do what is left.
Task<> TransactionCoordinator::FinishAttempt(std::vector<WrittenRecord> intents,
                                             std::optional<WrittenRecord> commit,
                                             std::shared_ptr<AsyncEvent> finished) {
  IntentResolver& resolver = coordinator_.GetIntentResolver();
  const RequestContext context{coordinator_.GetQuorumClient().GetLoop().GetTime() + kFinishTimeout};
  std::vector<Task<absl::Status>> resolutions;
  resolutions.reserve(intents.size());
  for (auto& [key, record] : intents)
    resolutions.push_back(
        resolver.ApplyDecision(key, std::move(record), commit.has_value(), context));
  const absl::Status status = co_await RunAll(std::move(resolutions));
  if (status.ok() && commit)
    (co_await resolver.RetireTransaction(commit->first, std::move(commit->second), context))
        .IgnoreError();
  finished->Set();
}

}  // namespace gyre::replication
