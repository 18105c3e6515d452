#include "tests/simulation/transaction_workload.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "runtime/format.h"
#include "src/api/request_id.h"

namespace gyre::sim {
namespace {

using Kind = history::HistoryEvent::EventKind;

// The time of the checker grows exponentially with these.
constexpr size_t kItemCountMax = 3;
constexpr size_t kClientCountMax = 4;
constexpr size_t kUnknownOutcomesMax = 6;

}  // namespace

TransactionWorkload::TransactionWorkload(SimCluster& cluster, const WorkloadMix& mix,
                                         bool are_most_clocks_correct)
    : cluster_(cluster),
      scheduler_(cluster.scheduler),
      mix_(mix),
      are_most_clocks_correct_(are_most_clocks_correct),
      transaction_ratio_(scheduler_.DrawBelow(4) * 0.25),
      request_id_ratio_(0.3 + scheduler_.DrawBelow(3) * 0.3),
      delete_ratio_(scheduler_.DrawBelow(3) * 0.25),
      active_client_count_(std::min(mix.client_count, kClientCountMax)) {
  const size_t item_count = transaction_ratio_ == 0 ? 1 + scheduler_.DrawBelow(2)
                                                    : 2 + scheduler_.DrawBelow(kItemCountMax - 1);
  for (size_t i = 0; i < item_count; ++i)
    keys_.push_back(storage::MakeItemKey(
        0, FormatText("t{}", scheduler_.DrawBelow(1000) * item_count + i), ""));
  last_seen_values_.resize(item_count);
  for (size_t i = 0; i < active_client_count_; ++i) ScheduleNextRequest();
}

void TransactionWorkload::ScheduleNextRequest() {
  if (is_stopping_) {
    --active_client_count_;
    return;
  }
  scheduler_.ScheduleAfter(scheduler_.DrawDuration(1us, mix_.think_time_max), [this] {
    Request& request = requests_.emplace_back(history::TransactionEvent{.start = GetTimeMicros()});
    DrawRequest(request);
    StartCall(request, DrawCallLimits(scheduler_, mix_));
    if (request.remaining_retry_count > 0 && scheduler_.DrawBernoulli(0.1))
      StartCall(request, DrawCallLimits(scheduler_, mix_));
  });
}

Kind TransactionWorkload::DrawWriteKind() {
  if (scheduler_.DrawBernoulli(delete_ratio_)) return Kind::kDelete;
  return scheduler_.DrawBernoulli(0.5) ? Kind::kPut : Kind::kIncrement;
}

void TransactionWorkload::DrawRequest(Request& request) {
  const bool is_read_only =
      scheduler_.DrawBernoulli(0.3) || CountUnknownOutcomes() >= kUnknownOutcomesMax;
  const size_t first_item = scheduler_.DrawBelow(keys_.size());
  request.is_single_operation = !scheduler_.DrawBernoulli(transaction_ratio_);
  if (request.is_single_operation) {
    request.is_scan = is_read_only && scheduler_.DrawBernoulli(0.2);
    AddStep(request, /*is_else=*/false, first_item, is_read_only ? Kind::kGet : DrawWriteKind());
  } else {
    if (!is_read_only && scheduler_.DrawBernoulli(0.4)) {
      const history::Value expected = last_seen_values_[first_item];
      request.event.condition = {first_item, expected};
      using Test = replication::Condition::Test;
      request.transaction.conditions.push_back(
          {.key = keys_[first_item],
           .test = expected ? Test::kValue : Test::kExists,
           .value = expected ? std::to_string(*expected) : ""});
      AddStep(request, /*is_else=*/true, first_item, Kind::kGet);
      if (scheduler_.DrawBernoulli(0.3))
        AddStep(request, /*is_else=*/true, first_item, DrawWriteKind());
    }
    for (size_t item = 0; item < keys_.size(); ++item) {
      if (is_read_only || scheduler_.DrawBernoulli(0.6))
        AddStep(request, /*is_else=*/false, item, Kind::kGet);
      if (!is_read_only && scheduler_.DrawBernoulli(0.5))
        AddStep(request, /*is_else=*/false, item, DrawWriteKind());
    }
  }
  if (request.transaction.IsReadOnly() || !scheduler_.DrawBernoulli(request_id_ratio_)) return;
  const uint64_t random_high = scheduler_.DrawRandom();
  request.transaction.request.id = EncodeRequestId(kInitialWallTime.count() + GetTimeMicros(),
                                                   random_high, scheduler_.DrawRandom());
  request.remaining_retry_count = 12;
}

void TransactionWorkload::AddStep(Request& request, bool is_else, size_t item, Kind kind) {
  static_assert(std::to_underlying(Kind::kIncrement) ==
                std::to_underlying(ItemOperation::Kind::kIncrement));
  history::TransactionStep step{item, kind};
  ItemOperation operation{
      .kind = static_cast<ItemOperation::Kind>(kind), .key = keys_[item], .delta = 1};
  if (kind == Kind::kPut) {
    step.value = ++value_count_ * history::kValueStep;
    operation.value = std::to_string(*step.value);
  }
  if (operation.CanStoreValue() && scheduler_.DrawBernoulli(mix_.ttl_ratio)) {
    operation.expiry.ttl = scheduler_.DrawDuration(1ms, 400ms);
    step.expiry_time = GetTimeMicros() + operation.expiry.ttl.count();
  }
  (is_else ? request.event.else_steps : request.event.steps).push_back(step);
  (is_else ? request.transaction.else_operations : request.transaction.operations)
      .push_back(std::move(operation));
}

void TransactionWorkload::StartCall(Request& request, CallLimits limits) {
  ++request.running_call_count;
  ++running_call_count_;
  Host& host = cluster_.PickRandomHost();
  const auto handle_result =
      std::bind_front(&TransactionWorkload::HandleResult, this, std::ref(request));
  if (!request.is_single_operation)
    return host.ExecuteTransaction(request.transaction, limits, handle_result);
  ItemOperation operation = request.transaction.operations.front();
  operation.request = request.transaction.request;
  if (request.is_scan) {
    return host.ReadPage(
        {.bounds = service::QueryBounds{std::string(storage::ExtractPartitionKey(operation.key))}},
        limits, [=](const Result<service::Page>& page) {
          if (!page || (page->items.empty() && !page->cursor.empty()))
            return handle_result(replication::MakeError(absl::UnavailableError("no page")));
          handle_result(
              TransactionResult{true, {{page->items.empty() ? "" : page->items.front().record}}});
        });
  }
  host.ExecuteOperation(std::move(operation), limits, [=](const Result<ItemResult>& result) {
    handle_result(
        result.transform([](const ItemResult& item) { return TransactionResult{true, {item}}; }));
  });
}

void TransactionWorkload::HandleResult(Request& request, const Result<TransactionResult>& result) {
  --request.running_call_count;
  --running_call_count_;
  const Duration retention = cluster_.replication_options.request_retention;
  if (result) {
    RecordOutcome(request, *result);
  } else {
    const absl::Status& status = result.error().status;
    request.may_have_applied |= result.error().may_have_applied;
    const bool is_time_rejected = FindClusterTime(status).has_value();
    const bool is_young = Duration(GetTimeMicros() - request.event.start) < retention / 2;
    if (is_time_rejected ? are_most_clocks_correct_ && is_young
                         : absl::IsInvalidArgument(status) || absl::IsOutOfRange(status))
      cluster_.RecordFailure("a valid request was rejected: " + GetStatusMessage(status));
    if (is_time_rejected || absl::IsFailedPrecondition(status)) request.remaining_retry_count = 0;
  }

  const bool should_repeat =
      request.remaining_retry_count > 0 && (!request.outcome || scheduler_.DrawBernoulli(0.3));
  if (should_repeat) {
    --request.remaining_retry_count;
    ++request.running_call_count;
    ++running_call_count_;
    // A late repeat meets garbage collection, ring changes and the end of the retention time.
    const Duration delay_max = scheduler_.DrawBernoulli(request.outcome ? 0.7 : 0.1)
                                   ? std::min<Duration>(2 * retention, 2s)
                                   : 40ms;
    scheduler_.ScheduleAfter(scheduler_.DrawDuration(1us, delay_max), [this, &request] {
      --request.running_call_count;
      --running_call_count_;
      StartCall(request, DrawCallLimits(scheduler_, mix_));
    });
  }
  if ((request.outcome || request.running_call_count == 0) &&
      !std::exchange(request.has_released_client, true))
    ScheduleNextRequest();
}

void TransactionWorkload::RecordOutcome(Request& request, const TransactionResult& result) {
  std::string outcome = FormatText("{}", result.succeeded);
  std::vector<history::TransactionStep>& steps =
      result.succeeded ? request.event.steps : request.event.else_steps;
  if (steps.size() != result.results.size())
    return cluster_.RecordFailure("a transaction has the wrong number of results");
  for (auto [step, item_result] : std::views::zip(steps, result.results)) {
    const storage::Record record = storage::DecodeTrustedRecord(item_result.record);
    outcome += FormatText(" {}@{}.{}", step.kind == Kind::kPut ? "" : record.value,
                          record.version.hlc, record.version.proposer_id);
    if (request.outcome) continue;
    if (step.kind != Kind::kPut)
      step.value = record.has_value ? replication::ParseCounter(record.value) : std::nullopt;
    last_seen_values_[step.item] = step.value;
  }
  if (request.outcome) {
    if (outcome != *request.outcome)
      cluster_.RecordFailure(
          FormatText("a repeat returned '{}' instead of '{}'", outcome, *request.outcome));
    return;
  }
  ++success_count_;
  request.outcome = std::move(outcome);
  request.event.end = GetTimeMicros();
  request.event.succeeded = result.succeeded;
}

size_t TransactionWorkload::CountUnknownOutcomes() const {
  return std::ranges::count_if(requests_, [](const Request& request) {
    return request.may_have_applied && !request.outcome && !request.transaction.IsReadOnly();
  });
}

void TransactionWorkload::StopClients() {
  is_stopping_ = true;
  if (!cluster_.RunUntil([this] { return active_client_count_ == 0 && running_call_count_ == 0; }))
    cluster_.RecordFailure("timed out waiting for in-flight requests to complete");
}

std::optional<std::string> TransactionWorkload::CheckHistories() {
  for (size_t item = 0; item < keys_.size(); ++item) {
    Request& get = requests_.emplace_back(Request{.event = {.start = GetTimeMicros()},
                                                  .is_single_operation = true,
                                                  .has_released_client = true});
    AddStep(get, /*is_else=*/false, item, Kind::kGet);
    const auto read_until_answered = [&] {
      if (!get.outcome && get.running_call_count == 0) StartCall(get, {});
      return get.outcome.has_value();
    };
    if (!cluster_.RunUntil(read_until_answered, 10s)) return "a final read failed";
  }
  std::vector<history::TransactionEvent> events;
  for (const Request& request : requests_) {
    if (request.outcome || (request.may_have_applied && !request.transaction.IsReadOnly()))
      events.push_back(request.event);
  }
  return cluster_.GetFailure()
             ? cluster_.GetFailure()
             : history::FindSerializabilityViolation(std::move(events), keys_.size());
}

}  // namespace gyre::sim
