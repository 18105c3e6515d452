#include "src/replication/coordinator/read_modify_write_executor.h"

#include <algorithm>
#include <ranges>
#include <stop_token>

#include "absl/container/flat_hash_set.h"
#include "src/replication/coordinator/outcome.h"
#include "src/replication/coordinator/update_history.h"

namespace gyre::replication {
namespace {

using Kind = ItemOperation::Kind;
using storage::Record;

constexpr size_t kBatchSizeMax = 1024;
// Limits the operations other than increments in a batch, since each may return a copy of the
// value.
constexpr size_t kBatchReadersMax = 32;

// While the replicas' logs differ, no entry leaves them. Above this size, a round adds none.
constexpr size_t kTentativeBytesMax = size_t{256} << 10;

std::unexpected<OperationError> MakeQueueTimeoutError() {
  return MakeError(absl::UnavailableError(
      "the request expired while queued behind earlier updates of the item"));
}

}  // namespace

// A batch of operations that share one CASPaxos round, which may take several attempts.
class ReadModifyWriteExecutor::UpdateBatch {
 public:
  UpdateBatch(ReadModifyWriteExecutor& executor, std::vector<QueuedOperation*> batch)
      : executor_(executor),
        batch_(std::move(batch)),
        member_count_(batch_.size()),
        key_(batch_.front()->operation->key),
        level_(batch_.front()->operation->level) {
    for (const auto [index, queued] : std::views::enumerate(batch_)) {
      queued->batch = this;
      queued->batch_index = index;
      if (queued->operation->CanStoreValue()) prepare_flags_ = ReplicaRequest::kWillStoreValue;
      request_ids_ += queued->operation->request.id;
      context_.deadline = std::max(context_.deadline, queued->context.deadline);
      confirmed_expiry_micros_ =
          std::max(confirmed_expiry_micros_, queued->operation->confirmed_expiry_micros);
    }
  }

  Task<> RunRound() {
    const auto change_function = [this](const PreparedRound& round) {
      return ComputeNextRecord(round);
    };
    Result<ItemResult> round_result;
    do {
      round_result = co_await executor_.proposer_.RunPaxosRound(
          key_, {level_, prepare_flags_, request_ids_}, context_, change_function);
    } while (round_result && results_.empty());
    for (const auto [index, queued] : std::views::enumerate(batch_)) {
      if (queued == nullptr) continue;
      queued->result = round_result
                           ? std::move(results_[index])
                           : MakeError(round_result.error().status, queued->may_have_applied);
      queued->completed.NotifyAll();
    }
  }

  // Excludes an operation from all later attempts. The round is cancelled once none remains.
  void RemoveOperation(const QueuedOperation& queued) {
    batch_[queued.batch_index] = nullptr;
    if (--member_count_ == 0) cancellation_.request_stop();
  }

  // The round's own deadline gives a more specific error than that of a single operation.
  bool IsRoundEnding(Time now) const { return now >= context_.deadline; }

 private:
  using LogEntryIndex = absl::flat_hash_map<std::string_view, LogEntry>;

  struct UpdateAttempt {
    Timestamp version;
    Timestamp base_version;
    bool has_request_log;
    std::vector<Result<ItemResult>> results = {};
    bool has_written = false;
    bool has_written_without_id = false;
    std::vector<size_t> logged_indexes = {};  // The operations that get an entry in the log.
  };

  Task<Proposer::ChangeResult> ComputeNextRecord(const PreparedRound& round) {
    const Record latest = round.GetRecord();
    const absl::Status earlier_status = AdoptCommittedAttempt(round);
    if (!earlier_status.ok()) co_return std::unexpected(earlier_status);
    const bool is_log_full =
        round.state.do_logs_differ && round.GetLog().tentative.size() > kTentativeBytesMax;
    if (!results_.empty() || is_log_full) co_return round.EncodeProposal(latest);
    if (!latest.intent.empty()) {
      const Result<ItemResult> resolution = co_await executor_.intent_resolver_.ResolveIntent(
          key_, round.state.latest_record, context_);
      if (!resolution) co_return std::unexpected(resolution.error().status);
      co_return std::nullopt;
    }

    Record item = latest;
    const bool is_expired = IsExpiredAt(item, confirmed_expiry_micros_);
    if (!is_expired && MayHaveExpired(item, round.state)) {
      const absl::StatusOr<bool> is_past_expiry =
          co_await executor_.expiry_clock_.IsExpiredByQuorum(key_, round.state, item.expiry_micros,
                                                             context_);
      if (!is_past_expiry.ok()) co_return std::unexpected(is_past_expiry.status());
      // A put may have replaced the item after the prepare but before it expired, so retry.
      if (*is_past_expiry) {
        confirmed_expiry_micros_ = item.expiry_micros;
        co_return std::nullopt;
      }
    }
    if (is_expired) item = {};

    UpdateAttempt attempt{round.ballot, latest.base_version, round.has_request_log};
    attempt.results.reserve(batch_.size());  // `item` points into the results.
    const LogEntryIndex entries = request_ids_.empty() ? LogEntryIndex() : round.IndexEntries();
    // Read first, since operations can leave the batch while the replicas are polled.
    absl::StatusOr<uint64_t> now = 0;
    if (std::ranges::any_of(batch_, [](const QueuedOperation* queued) {
          return queued != nullptr && queued->operation->expiry.ttl != 0s;
        }))
      now = co_await executor_.expiry_clock_.ReadQuorumTime(key_, round.state, context_);
    for (QueuedOperation* queued : batch_) {
      attempt.results.emplace_back();
      if (queued != nullptr) RunOperation(*queued, round, entries, now, item, attempt);
    }
    co_return FinishAttempt(round, attempt.has_written || is_expired ? &item : nullptr, attempt);
  }

  // Sets `results_` if an earlier attempt has taken effect, and otherwise clears it.
  absl::Status AdoptCommittedAttempt(const PreparedRound& round) {
    results_.clear();
    const uint64_t low_watermark = round.state.max_low_watermark;
    bool is_indeterminate = false;
    for (const UpdateAttempt& attempt : sent_attempts_) {
      const CommitStatus commit_status =
          attempt.has_request_log ? GetCommitStatus(attempt.version, round.GetLog(), low_watermark)
                                  : GetCommitStatus(attempt.version, attempt.base_version,
                                                    round.GetRecord(), low_watermark);
      if (commit_status == CommitStatus::kCommitted) {
        results_ = attempt.results;
        return absl::OkStatus();
      }
      // An operation with an id finds its own entry.
      is_indeterminate |= commit_status == CommitStatus::kUnknown && attempt.has_written_without_id;
    }
    if (!is_indeterminate) return absl::OkStatus();
    return absl::UnavailableError(
        "cannot determine whether the update committed: the item's update history no longer covers "
        "it");
  }

  // Sets the last result of `attempt`.
  void RunOperation(QueuedOperation& queued, const PreparedRound& round,
                    const LogEntryIndex& entries, const absl::StatusOr<uint64_t>& now, Record& item,
                    UpdateAttempt& attempt) {
    const ItemOperation& operation = *queued.operation;
    const std::string& id = operation.request.id;
    Result<ItemResult>& result = attempt.results.back();
    if (const auto entry = id.empty() ? entries.end() : entries.find(id); entry != entries.end()) {
      result = ReplayOutcome(operation, entry->second);
      return;
    }
    const bool has_ttl = ShouldApplyTtl(operation, item);
    absl::Status status =
        id.empty() ? absl::OkStatus() : executor_.id_clock_.CheckClientId(id, round.state);
    if (has_ttl) status.Update(now.status());
    // An applied write cannot be rejected for the size of its result. Every attempt keeps a copy.
    if (status.ok() && operation.memory_reserver != nullptr && operation.CanReturnValue() &&
        (operation.kind == Kind::kTouch || operation.should_return_previous || !id.empty()))
      status =
          operation.memory_reserver->ReserveBytes((sent_attempts_.size() + 2) * item.value.size());
    if (!status.ok()) {
      result = MakeError(std::move(status), queued.may_have_applied && !id.empty());
      return;
    }
    // A value that is overwritten within the same round still has its own version.
    const Timestamp version = executor_.proposer_.GenerateTimestampAbove(0);
    const bool has_written = ApplyOperation(operation, has_ttl ? *now : 0, version, item, result);
    queued.may_have_applied |= has_written;
    attempt.has_written |= has_written;
    attempt.has_written_without_id |= has_written && id.empty();
    if (!id.empty()) attempt.logged_indexes.push_back(attempt.results.size() - 1);
  }

  // Returns the proposal. `changed_item` is null if the item keeps its state.
  std::string FinishAttempt(const PreparedRound& round, const Record* changed_item,
                            UpdateAttempt& attempt) {
    Record next = round.GetRecord();
    UpdateHistory history;
    std::string value;  // AssignFinalVersion replaces the result that `changed_item` points into.
    if (changed_item != nullptr) {
      history = ExtendHistory(next, round.ballot);
      value = changed_item->value;
      next = {round.ballot,
              round.ballot,
              next.base_version,
              changed_item->has_value,
              changed_item->expiry_micros,
              value,
              history.recent_updates,
              history.pruned_through};
    }
    if (attempt.has_written)
      AssignFinalVersion(changed_item->version, round.ballot, attempt.results);
    std::string entries;
    for (const size_t index : attempt.logged_indexes)
      AppendOutcome(*batch_[index]->operation, attempt.results[index], entries);
    const bool is_update = attempt.has_written || !entries.empty();
    if (is_update) sent_attempts_.push_back(attempt);
    results_ = std::move(attempt.results);
    return round.EncodeProposal(next, {.is_update = is_update, .tentative = entries});
  }

  // Replaces `provisional_version` in `results` with `ballot`, the version of the stored value.
  static void AssignFinalVersion(Timestamp provisional_version, Timestamp ballot,
                                 std::vector<Result<ItemResult>>& results) {
    for (Result<ItemResult>& result : results) {
      if (!result) continue;
      Record record = storage::DecodeTrustedRecord(result->record);
      if (record.version != provisional_version) continue;
      record.timestamp = record.version = record.base_version = ballot;
      result->record = storage::EncodeRecord(record);
    }
  }

  ReadModifyWriteExecutor& executor_;
  std::vector<QueuedOperation*> batch_;  // Null for a removed operation.
  size_t member_count_;
  const std::string key_;
  const ConsistencyLevel level_;
  uint64_t prepare_flags_ = 0;
  std::string request_ids_;
  std::stop_source cancellation_;
  RequestContext context_{Time::min(), &cancellation_};
  uint64_t confirmed_expiry_micros_ =
      0;  // A wall time known to have passed before the current attempt began.
  std::vector<UpdateAttempt> sent_attempts_;  // The attempts that would change the item.
  std::vector<Result<ItemResult>>
      results_;  // Valid if the latest attempt succeeds. Empty if it runs no operation.
};

Task<Result<ItemResult>> ReadModifyWriteExecutor::ExecuteOperation(const ItemOperation& operation,
                                                                   RequestContext context) {
  QueuedOperation queued{{}, &operation, context, AsyncConditionVariable(loop_)};
  const uint64_t key_hash = storage::ComputeHash(operation.key);
  if (queues_.IsEmpty(key_hash)) tasks_.Spawn(ProcessQueue(key_hash));
  queues_.PushBack(key_hash, queued);
  co_await queued.completed.Wait(context);
  if (!queued.result && queued.batch != nullptr && queued.batch->IsRoundEnding(loop_.GetTime())) {
    co_await queued.completed.Wait();
  }
  if (queued.result) co_return *std::move(queued.result);

  if (queued.batch == nullptr) {
    queues_.Remove(queued);
    co_return MakeQueueTimeoutError();
  }
  queued.batch->RemoveOperation(queued);
  co_return MakeError(
      absl::UnavailableError("the request expired before a quorum accepted the update"),
      queued.may_have_applied);
}

Task<> ReadModifyWriteExecutor::ProcessQueue(uint64_t key_hash) {
  QueuedOperation sentinel{{}, nullptr, {}, AsyncConditionVariable(loop_)};
  queues_.PushBack(key_hash, sentinel);
  // Yield, so that operations from the rest of this loop iteration join the first round.
  co_await Suspend([this](Callback resume) { loop_.Post(std::move(resume)); });
  while (sentinel.next != nullptr) {
    std::vector<QueuedOperation*> batch = DequeueBatch(sentinel);
    if (batch.empty()) continue;
    UpdateBatch update_batch(*this, std::move(batch));
    co_await update_batch.RunRound();
  }
  queues_.Remove(sentinel);
}

std::vector<ReadModifyWriteExecutor::QueuedOperation*> ReadModifyWriteExecutor::DequeueBatch(
    const QueuedOperation& head) {
  std::vector<QueuedOperation*> batch;
  absl::flat_hash_set<std::string_view> request_ids;
  for (size_t reader_count = 0;
       head.next != nullptr && batch.size() < kBatchSizeMax && reader_count < kBatchReadersMax;) {
    QueuedOperation& queued = *head.next;
    if (!batch.empty() && queued.operation->key != batch.front()->operation->key) break;
    // A repeat finds the entry of its first call in the next round.
    const std::string& id = queued.operation->request.id;
    if (!id.empty() && !request_ids.insert(id).second) break;
    queues_.Remove(queued);
    if (queued.context.IsExpired(loop_.GetTime())) {
      queued.result = MakeQueueTimeoutError();
      queued.completed.NotifyAll();
      continue;
    }
    if (queued.operation->kind != Kind::kIncrement) ++reader_count;
    batch.push_back(&queued);
    // That time may have passed, which only the next round would notice.
    if (queued.operation->expiry.expiry_micros != 0) break;
  }
  return batch;
}

}  // namespace gyre::replication
