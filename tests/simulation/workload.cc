#include "tests/simulation/workload.h"

#include <ranges>
#include <set>
#include "runtime/format.h"

namespace gyre::sim {
namespace {

using history::HistoryEvent;
using replication::ConsistencyLevel;

// Every third item has this partition key, for queries.
constexpr char kSharedKey[] = "shared";
// The time of the history checker grows exponentially with the number of concurrent operations.
constexpr size_t kConcurrencyMax = 7;

history::Value DecodeValue(std::string_view bytes) {
  const storage::Record record = storage::DecodeTrustedRecord(bytes);
  return record.has_value ? replication::ParseCounter(record.value) : std::nullopt;
}

}  // namespace

CallLimits DrawCallLimits(Scheduler& scheduler, const WorkloadMix& mix) {
  if (scheduler.DrawBernoulli(mix.cancel_ratio))
    return {.cancel_after = scheduler.DrawDuration(0ms, 20ms)};
  if (scheduler.DrawBernoulli(mix.short_timeout_ratio)) return {scheduler.DrawDuration(1ms, 20ms)};
  return {scheduler.DrawBernoulli(2 * mix.short_timeout_ratio) ? 300ms : 5s};
}

SimWorkload::SimWorkload(SimCluster& cluster, WorkloadMix mix)
    : cluster_(cluster),
      scheduler_(cluster.scheduler),
      mix_(mix),
      active_client_count_(mix.client_count) {
  for (size_t i = 0; i < mix.item_count; ++i) {
    const std::string name = FormatText("k{}", scheduler_.DrawBelow(1000) * mix.item_count + i);
    items_.push_back({i % 3 == 2 ? storage::MakeItemKey(0, kSharedKey, name)
                                 : storage::MakeItemKey(0, name, "")});
  }
  for (size_t i = 0; i < mix.client_count; ++i) ScheduleNextOperation();
}

void SimWorkload::ScheduleNextOperation() {
  if (is_stopping_) {
    --active_client_count_;
    return;
  }
  scheduler_.ScheduleAfter(scheduler_.DrawDuration(1us, mix_.think_time_max),
                           [this] { StartNextCall(); });
}

void SimWorkload::StartNextCall() {
  TrackedItem& item = items_[scheduler_.DrawBelow(items_.size())];
  const int choice =
      scheduler_.DrawBelow(mix_.SumItemWeights() + mix_.scan_weight + mix_.level_one_put_weight);
  if (choice < mix_.scan_weight) {
    service::PageRequest request{.bounds = service::ScanBounds(),
                                 .items_max = 1 + scheduler_.DrawBelow(4),
                                 .bytes_max = 1 + scheduler_.DrawBelow(1000)};
    storage::KeyRange key_range = storage::MakeTokenKeyRange(0, 1);
    if (scheduler_.DrawBernoulli(0.5)) {
      request.bounds =
          service::QueryBounds{.key = kSharedKey, .reverse = scheduler_.DrawBernoulli(0.5)};
      key_range = storage::MakePrefixRange(storage::MakeItemKey(0, kSharedKey, ""));
    }
    return RunScan(request, key_range, /*remaining_page_count=*/4);
  }
  if (choice < mix_.scan_weight + mix_.level_one_put_weight) {
    const ItemOperation put{ItemOperation::Kind::kPut, ConsistencyLevel::kOne,
                            storage::MakeItemKey(0, "unchecked", ""),
                            std::to_string(GetTimeMicros())};
    return cluster_.PickRandomHost().ExecuteOperation(
        put, DrawCallLimits(scheduler_, mix_), [this](const auto&) { ScheduleNextOperation(); });
  }
  if (!is_stream_open_ && mix_.client_count < kConcurrencyMax &&
      scheduler_.DrawBernoulli(mix_.stream_ratio))
    return RunStream(item);
  const PlannedOperation planned = DrawOperation(item);
  cluster_.PickRandomHost().ExecuteOperation(
      planned.operation, DrawCallLimits(scheduler_, mix_),
      [this, planned, &item](const Result<ItemResult>& result) {
        RecordResult(item, planned, result);
        ScheduleNextOperation();
      });
}

SimWorkload::PlannedOperation SimWorkload::DrawOperation(const TrackedItem& item) {
  int remaining_weight = scheduler_.DrawBelow(mix_.SumItemWeights());
  const auto is_chosen = [&](int weight) { return (remaining_weight -= weight) < 0; };
  ItemOperation operation{
      .level = scheduler_.DrawBernoulli(0.03) ? ConsistencyLevel::kAll : ConsistencyLevel::kQuorum,
      .key = item.key};
  HistoryEvent event{.start = GetTimeMicros()};
  if (is_chosen(mix_.get_weight)) return {operation, event};

  if (is_chosen(mix_.increment_weight)) {
    operation.kind = ItemOperation::Kind::kIncrement;
    operation.delta = 1;
    event.kind = HistoryEvent::EventKind::kIncrement;
  } else {
    event.is_conditional = is_chosen(mix_.conditional_weight);
    if (event.is_conditional) {
      event.expected = item.value;
      operation.if_version = item.version;
    }
    const bool is_delete =
        event.is_conditional ? scheduler_.DrawBernoulli(0.25) : is_chosen(mix_.delete_weight);
    operation.kind = is_delete ? ItemOperation::Kind::kDelete : ItemOperation::Kind::kPut;
    event.kind = is_delete ? HistoryEvent::EventKind::kDelete : HistoryEvent::EventKind::kPut;
    if (!is_delete) {
      event.value = ++value_count_ * history::kValueStep;
      operation.value = std::to_string(*event.value);
    }
  }
  if (event.kind != HistoryEvent::EventKind::kDelete && scheduler_.DrawBernoulli(mix_.ttl_ratio)) {
    operation.expiry.ttl = scheduler_.DrawDuration(1ms, 400ms);
    event.expiry_time = GetTimeMicros() + operation.expiry.ttl.count();
  }
  return {operation, event};
}

// Operations that cannot share a round trip must complete in submission order.
void SimWorkload::RunStream(TrackedItem& item) {
  using Policy = service::OperationStream::OverloadPolicy;
  std::vector<PlannedOperation> plan(
      2 + scheduler_.DrawBelow(std::min<size_t>(3, kConcurrencyMax - mix_.client_count)));
  is_stream_open_ = true;
  for (PlannedOperation& planned : plan) planned = DrawOperation(item);
  const auto operations =
      std::ranges::to<std::vector>(std::views::transform(plan, &PlannedOperation::operation));
  const auto on_result = [this, &item, plan, completed_count = std::make_shared<size_t>(),
                          successes = std::make_shared<std::set<size_t>>()](
                             size_t index, const Result<ItemResult>& result) {
    const PlannedOperation& planned = plan[index];
    const auto can_overlap = [&](const ItemOperation& other) {
      const ItemOperation& operation = planned.operation;
      return other.IsReadModifyWrite()
                 ? operation.IsReadModifyWrite()
                 : other.kind == ItemOperation::Kind::kGet && operation.kind == other.kind;
    };
    for (const size_t other : *successes) {
      if (result && other > index && !can_overlap(plan[other].operation)) {
        cluster_.RecordFailure("operations of one stream on one item completed out of order");
      }
    }
    RecordResult(item, planned, result);
    if (result) successes->insert(index);
    if (++*completed_count < plan.size()) return;
    is_stream_open_ = false;
    ScheduleNextOperation();
  };
  const Policy policy = scheduler_.DrawBernoulli(0.5) ? Policy::kWait : Policy::kPauseOrReject;
  cluster_.PickRandomHost().ExecuteStream(operations, policy, DrawCallLimits(scheduler_, mix_),
                                          on_result);
}

void SimWorkload::RecordResult(TrackedItem& item, const PlannedOperation& planned,
                               const Result<ItemResult>& result) {
  if (result && result->condition_failed) {
    const storage::Record record = storage::DecodeTrustedRecord(result->record);
    if (planned.operation.if_version ==
        (record.has_value ? record.version : storage::Timestamp())) {
      cluster_.RecordFailure(
          "a conditional write was not applied, although if_version matched the item");
    }
  }
  RecordEvent(item, planned.event, result);
}

void SimWorkload::RecordEvent(TrackedItem& item, HistoryEvent event,
                              const Result<ItemResult>& result) {
  if (!result) {
    ++failure_count_;
    if (result.error().may_have_applied && event.kind != HistoryEvent::EventKind::kGet)
      item.events.push_back(event);
    return;
  }
  ++success_count_;
  if (result->condition_failed) event = {.start = event.start};
  event.end = GetTimeMicros();
  item.value = DecodeValue(result->record);
  item.version =
      item.value ? storage::DecodeTrustedRecord(result->record).version : storage::Timestamp();
  if (event.kind == HistoryEvent::EventKind::kGet ||
      event.kind == HistoryEvent::EventKind::kIncrement)
    event.value = item.value;
  item.events.push_back(event);
}

// A page counts as a read of every item in the key range that it covers, returned or not.
void SimWorkload::RunScan(const service::PageRequest& request, const storage::KeyRange& key_range,
                          int remaining_page_count) {
  cluster_.PickRandomHost().ReadPage(
      request, DrawCallLimits(scheduler_, mix_),
      [=, this, start = GetTimeMicros()](const Result<service::Page>& page) {
        if (!page) return ScheduleNextOperation();
        const auto* query = std::get_if<service::QueryBounds>(&request.bounds);
        const auto is_out_of_order = [&](const auto& a, const auto& b) {
          return query != nullptr && query->reverse ? a.key <= b.key : a.key >= b.key;
        };
        const auto is_covered = [&](const std::string& key) {
          return key_range.Contains(key) && !page->remaining.Contains(key);
        };
        if (std::ranges::adjacent_find(page->items, is_out_of_order) != page->items.end() ||
            !std::ranges::all_of(page->items, is_covered, &replication::ScannedItem::key) ||
            page->items.size() > request.items_max || page->remaining == key_range) {
          cluster_.RecordFailure("a scan page is unsorted, is out of bounds, or makes no progress");
        }
        for (TrackedItem& item : items_) {
          if (!is_covered(item.key)) continue;
          const auto scanned_item =
              std::ranges::find(page->items, item.key, &replication::ScannedItem::key);
          RecordEvent(item, {.start = start},
                      ItemResult{scanned_item == page->items.end() ? "" : scanned_item->record});
        }
        if (page->cursor.empty() || remaining_page_count == 0) return ScheduleNextOperation();
        service::PageRequest next_request = request;
        next_request.cursor = page->cursor;
        RunScan(next_request, page->remaining, remaining_page_count - 1);
      });
}

void SimWorkload::StopClients() {
  is_stopping_ = true;
  if (!cluster_.RunUntil([this] { return active_client_count_ == 0; }))
    cluster_.RecordFailure("timed out waiting for in-flight operations to complete");
}

std::optional<std::string> SimWorkload::CheckHistories() {
  for (TrackedItem& item : items_) {
    const HistoryEvent get{.start = GetTimeMicros()};
    std::optional<Result<ItemResult>> result;
    // A paused node resumes within 4 s, which may be longer than this run's operation timeout.
    const Time deadline = scheduler_.GetTime() + 5s;
    do {
      result.reset();
      cluster_.PickRandomHost().ExecuteOperation(
          {.key = item.key}, {deadline - scheduler_.GetTime()},
          [&](Result<ItemResult> read_result) { result = std::move(read_result); });
      scheduler_.RunUntil([&] { return result.has_value(); }, 1h);
    } while (!*result && absl::IsUnavailable(GetStatus(*result)) &&
             scheduler_.GetTime() < deadline);
    if (!*result) return "a final read failed: " + GetStatus(*result).ToString();
    RecordEvent(item, get, *result);
    if (const auto violation = history::FindViolation(item.events)) {
      return FormatText("{}{}: {}", storage::ExtractPartitionKey(item.key),
                        storage::ExtractSortKey(item.key), *violation);
    }
  }
  return cluster_.GetFailure();
}

}  // namespace gyre::sim
