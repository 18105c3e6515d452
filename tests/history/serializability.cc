#include "tests/history/serializability.h"

// The search is that of history.cc, over the states of all items at once.

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <tuple>

#include "runtime/format.h"

namespace gyre::history {
namespace {

using Kind = HistoryEvent::EventKind;

struct ItemState {
  Value value;
  int64_t expiry_time = kNever;

  auto operator<=>(const ItemState&) const = default;
};
using StoreState = std::vector<ItemState>;

// Returns the state after `event`, or nullopt if its results are inconsistent with `state`.
std::optional<StoreState> ApplyEvent(const TransactionEvent& event, StoreState state) {
  const bool is_known = event.end != kNever;
  const bool succeeded =
      !event.condition || state[event.condition->first].value == event.condition->second;
  if (is_known && succeeded != event.succeeded) return std::nullopt;
  for (const TransactionStep& step : succeeded ? event.steps : event.else_steps) {
    ItemState& item = state[step.item];
    if (step.kind == Kind::kPut) item = {step.value, step.expiry_time};
    if (step.kind == Kind::kDelete) item = {};
    if (step.kind == Kind::kIncrement)
      item = {item.value.value_or(0) + 1, item.value ? item.expiry_time : step.expiry_time};
    if (is_known && item.value != step.value) return std::nullopt;
  }
  return state;
}

std::string FormatTransaction(const TransactionEvent& event) {
  const auto format_steps = [](const std::vector<TransactionStep>& steps) {
    std::string text;
    for (const TransactionStep& step : steps) {
      constexpr const char* kNames[] = {"get", "put", "delete", "increment"};
      text += FormatText(" {}({})={}{}", kNames[std::to_underlying(step.kind)], step.item,
                         step.value.value_or(0), step.expiry_time == kNever ? "" : " with a TTL");
    }
    return text;
  };
  std::string text =
      FormatText("[{}, {}]", event.start, event.end == kNever ? "?" : std::to_string(event.end));
  if (event.condition)
    text += FormatText(" if ({})=={}", event.condition->first, event.condition->second.value_or(0));
  if (event.succeeded) text += format_steps(event.steps);
  if (event.condition && (!event.succeeded || event.end == kNever))
    text += " else" + format_steps(event.else_steps);
  return text;
}

class SerializabilityChecker {
 public:
  explicit SerializabilityChecker(size_t item_count) {
    configurations_[{StoreState(item_count), 0}] = {0};
  }

  void OnInvocation(const TransactionEvent& event) {
    if (event.end == kNever) return unknown_events_.push_back(&event);
    *std::ranges::find(pending_events_, nullptr) = &event;
  }

  // Returns false if no serial order includes `event` by its end time.
  bool OnResponse(const TransactionEvent& event) {
    const auto slot = std::ranges::find(pending_events_, &event);
    const uint64_t bit = uint64_t{1} << (slot - pending_events_.begin());
    ConfigurationSet visited;
    std::deque<std::pair<Configuration, uint64_t>> queue;
    const auto visit = [&](const Configuration& configuration, uint64_t applied_mask) {
      if (AddConfiguration(visited, configuration, applied_mask))
        queue.emplace_back(configuration, applied_mask);
    };
    for (const auto& [configuration, applied_masks] : std::exchange(configurations_, {})) {
      for (const uint64_t applied_mask : applied_masks) visit(configuration, applied_mask);
    }
    for (; !queue.empty(); queue.pop_front()) {
      const auto& [configuration, applied_mask] = queue.front();
      if ((configuration.second & bit) != 0) {
        AddConfiguration(configurations_, {configuration.first, configuration.second & ~bit},
                         applied_mask);
      } else {
        VisitSuccessors(configuration, applied_mask, event.end, visit);
      }
    }
    *slot = nullptr;
    return !configurations_.empty();
  }

 private:
  // A state, and the mask of the pending events that have taken effect.
  using Configuration = std::pair<StoreState, uint64_t>;
  // With the minimal sets of unknown events that lead to each.
  using ConfigurationSet = std::map<Configuration, std::vector<uint64_t>>;

  static bool AddConfiguration(ConfigurationSet& configurations, const Configuration& configuration,
                               uint64_t applied_mask) {
    std::vector<uint64_t>& masks = configurations[configuration];
    if (std::ranges::any_of(masks, [&](uint64_t mask) { return (mask & ~applied_mask) == 0; }))
      return false;
    std::erase_if(masks, [&](uint64_t mask) { return (applied_mask & ~mask) == 0; });
    masks.push_back(applied_mask);
    return true;
  }

  void VisitSuccessors(const Configuration& configuration, uint64_t applied_mask, int64_t now,
                       const auto& visit) const {
    const auto& [state, ordered_mask] = configuration;
    for (size_t i = 0; i < state.size(); ++i) {
      if (state[i].expiry_time > now) continue;
      StoreState expired = state;
      expired[i] = {};
      visit({std::move(expired), ordered_mask}, applied_mask);
    }
    for (size_t i = 0; i < pending_events_.size(); ++i) {
      if (pending_events_[i] == nullptr || (ordered_mask >> i & 1) != 0) continue;
      if (auto next = ApplyEvent(*pending_events_[i], state))
        visit({*std::move(next), ordered_mask | uint64_t{1} << i}, applied_mask);
    }
    for (size_t i = 0; i < unknown_events_.size(); ++i) {
      if ((applied_mask >> i & 1) == 0)
        visit({*ApplyEvent(*unknown_events_[i], state), ordered_mask},
              applied_mask | uint64_t{1} << i);
    }
  }

  std::array<const TransactionEvent*, 64> pending_events_{};
  std::vector<const TransactionEvent*> unknown_events_;
  ConfigurationSet configurations_;
};

}  // namespace

std::optional<std::string> FindSerializabilityViolation(std::vector<TransactionEvent> events,
                                                        size_t item_count) {
  constexpr size_t kLineCountMax = 16;
  std::ranges::stable_sort(events, {}, &TransactionEvent::start);
  // At equal times, invocations sort first, so that the two events count as concurrent.
  std::vector<std::tuple<int64_t, bool, const TransactionEvent*>> timeline;
  for (const TransactionEvent& event : events) {
    timeline.emplace_back(event.start, false, &event);
    if (event.end != kNever) timeline.emplace_back(event.end, true, &event);
  }
  std::ranges::sort(timeline);
  SerializabilityChecker checker(item_count);
  for (const auto& [time, is_response, event] : timeline) {
    if (!is_response) checker.OnInvocation(*event);
    if (!is_response || checker.OnResponse(*event)) continue;
    std::string text = FormatText("cannot serialize {}, after", FormatTransaction(*event));
    const size_t end_index =
        std::ranges::upper_bound(events, time, {}, &TransactionEvent::start) - events.begin();
    for (size_t i = 0; i < end_index; ++i) {
      if (i + kLineCountMax >= end_index || events[i].end == kNever)
        text += "\n  " + FormatTransaction(events[i]);
    }
    return text;
  }
  return std::nullopt;
}

}  // namespace gyre::history
