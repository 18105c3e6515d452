#include "src/service/admission/fair_scheduler.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace gyre::service {
namespace {

constexpr size_t kLightFlowDemandMax = size_t{32} << 10;
// While other groups are active, a group cannot gain by spreading its load over many light flows.
constexpr size_t kLightGroupDemandMax = size_t{128} << 10;
// Lets a new client start only a few reads until one shows how large its values are.
constexpr size_t kUnknownResultCost = size_t{8} << 10;
constexpr Duration kHeavyDuration = 1s;
// A client with longer gaps between its operations gains too little to justify the limit.
constexpr Duration kLightGapMax = 250ms;
constexpr size_t kCostLimitMin = size_t{64} << 10;
constexpr size_t kCostLimitMax = size_t{8} << 20;
constexpr double kCostIncreasePerSecond = 2 << 20;
// Heavy flows keep at least a fifth of the time, and receive the limit again before it expires.
constexpr int kPauseToRunRatioMax = 4;
constexpr Duration kPauseMax = messaging::LoadLimit::kLifetime / 2;
constexpr Duration kRepublishInterval = messaging::LoadLimit::kLifetime / 5;
constexpr Duration kRepublishDurationMax = 5s;
constexpr int kLatencyToBaselineRatioMax = 2;
// A single sample above the target counts as jitter, unless it is this many times the target.
constexpr int kOutlierToTargetRatioMin = 4;
constexpr Duration kLatencyTargetMin = 1ms;
constexpr Duration kGenerationDuration = 50ms;
constexpr size_t kPacedStartsPerIterationMax = 64;
constexpr int64_t kQuantum = 32 << 10;

bool IsResultSizeUnknown(const FairScheduler::OperationSpec& spec) {
  return spec.result_size_estimator != nullptr && !spec.result_size_estimator->HasSample();
}

size_t EstimateResultBytes(const FairScheduler::OperationSpec& spec) {
  return spec.result_size_estimator != nullptr ? spec.result_size_estimator->GetEstimatedBytes()
                                               : 0;
}

// Rotates `queue` until its front has a positive deficit.
auto& SelectByDeficit(auto& queue) {
  while (queue.front().deficit <= 0) {
    queue.front().deficit += kQuantum;
    queue.splice(queue.end(), queue, queue.begin());
  }
  return queue.front();
}

}  // namespace

FairScheduler::Ticket::Ticket(FairScheduler& scheduler, Flow& flow, OperationSpec spec)
    : scheduler_(scheduler),
      flow_(flow),
      spec_(spec),
      demand_(spec.cost + (IsResultSizeUnknown(spec) ? kUnknownResultCost : 0)),
      initial_result_bytes_(EstimateResultBytes(spec)) {
  flow.demand += demand_;
  flow.group.demand += demand_;

  const Time now = scheduler.loop_.GetTime();
  if (const Group* previous = std::exchange(scheduler.last_group_, &flow.group);
      previous != nullptr && previous != &flow.group)
    scheduler.multi_group_until_ = now + kLightGapMax;
  if (flow.demand > kLightFlowDemandMax ||
      (flow.group.demand > kLightGroupDemandMax && now < scheduler.multi_group_until_))
    flow.heavy_until = now + kHeavyDuration;

  if (now >= flow.heavy_until) {
    state_ = State::kLight;
    ++scheduler.light_count_;
  } else if (scheduler.waiting_groups_.empty() && scheduler.CanStartHeavy(spec)) {
    scheduler.StartHeavy(*this);
  }
}

FairScheduler::Ticket::~Ticket() {
  flow_.demand -= demand_;
  flow_.group.demand -= demand_;

  if (state_ == State::kLight) --scheduler_.light_count_;
  if (state_ == State::kHeavy) scheduler_.FinishHeavy(*this);
}

Task<> FairScheduler::Ticket::WaitForStart(RequestContext context) {
  Waiter waiter{{}, *this, AsyncConditionVariable(scheduler_.loop_)};
  flow_.waiters.push_back(waiter);
  if (!flow_.is_linked()) flow_.group.waiting_flows.push_back(flow_);
  if (!flow_.group.is_linked()) scheduler_.waiting_groups_.push_back(flow_.group);
  scheduler_.StartWaiters();
  if (HasStarted()) co_return;
  if (!scheduler_.aging_timer_.is_linked()) scheduler_.StartAgingTimer();
  co_await waiter.started.Wait(context);
}

void FairScheduler::Ticket::RecordSuccess(Time now, Duration latency, RequestKind kind) {
  has_succeeded_ = true;
  // The first operations of a burst start as light ones.
  if (state_ != State::kHeavy && now >= flow_.heavy_until)
    scheduler_.RecordLightLatency(now, latency, kind);
}

void FairScheduler::RecordLightLatency(Time now, Duration latency, RequestKind kind) {
  const Time previous_success = std::exchange(last_light_success_, now);
  if (previous_success <= now - latency - kLightGapMax) return;
  Duration& baseline = baseline_latency_[kind];
  if (requested_cost_limit_ <= 2 * kCostLimitMin || latency < baseline / 2)
    baseline += (std::min(latency, 2 * baseline + kLatencyTargetMin) - baseline) / 16;

  const Duration target = std::max(kLatencyToBaselineRatioMax * baseline, kLatencyTargetMin);
  const bool was_above_target = std::exchange(was_above_target_, latency > target);
  double cost_limit = requested_cost_limit_;
  if (latency <= target) {
    cost_limit += kCostIncreasePerSecond * (now - previous_success) / 1s;
  } else if ((was_above_target || latency > kOutlierToTargetRatioMin * target) &&
             now - latency >= last_decrease_time_) {  // At most once per round trip.
    cost_limit *= std::clamp(1.0 * target.count() / latency.count(), 0.25, 0.75);
    last_decrease_time_ = now;
  }
  requested_cost_limit_ = std::clamp<size_t>(cost_limit, kCostLimitMin, kCostLimitMax);
  PublishCostLimit();
}

void FairScheduler::PublishCostLimit() {
  load_limit_.RecordLimit(messaging::LoadLimit::Origin::kLocalLoop, std::bit_cast<uintptr_t>(this),
                          requested_cost_limit_, loop_.GetTime());
  if (republish_timer_.is_linked()) return;
  // The limit must not expire when it is needed most, during a slow light operation.
  loop_.StartTimer(republish_timer_, loop_.GetTime() + kRepublishInterval, [this] {
    if (loop_.GetTime() <
        last_light_success_ + (light_count_ > 0 ? kRepublishDurationMax : kLightGapMax))
      PublishCostLimit();
  });
}

bool FairScheduler::CanStartHeavy(const OperationSpec& spec) const {
  if (pause_timer_.is_linked() ||
      (spec.is_paced && paced_start_count_ >= kPacedStartsPerIterationMax))
    return false;
  const size_t cost_limit = GetCostLimit();
  return cost_limit == 0 || running_cost_ + previous_running_cost_ < cost_limit;
}

void FairScheduler::StartHeavy(Ticket& ticket) {
  ticket.state_ = Ticket::State::kHeavy;
  ticket.generation_ = generation_;
  ticket.start_time_ = loop_.GetTime();
  ticket.running_cost_ = ticket.demand_ +
                         std::max(EstimateResultBytes(ticket.spec_), ticket.initial_result_bytes_) -
                         ticket.initial_result_bytes_;
  running_cost_ += ticket.running_cost_;
  if (!ticket.spec_.is_paced || ++paced_start_count_ < kPacedStartsPerIterationMax) return;
  // A timer that is not due yet runs only after the next poll.
  loop_.StartTimer(pacing_timer_, loop_.GetTime() + 1us, [this] {
    paced_start_count_ = 0;
    StartWaiters();
  });
}

void FairScheduler::FinishHeavy(const Ticket& ticket) {
  const size_t cost = ticket.running_cost_;
  if (ticket.generation_ == generation_) running_cost_ -= cost;
  if (ticket.generation_ + 1 == generation_) previous_running_cost_ -= cost;
  const Duration run_duration = loop_.GetTime() - ticket.start_time_;
  // A fast operation has not delayed others, whatever its estimated cost.
  const bool may_pause =
      ticket.has_succeeded_ && run_duration > 2 * kLatencyTargetMin && !pause_timer_.is_linked();
  if (const size_t cost_limit = may_pause ? GetCostLimit() : 0;
      cost_limit != 0 && cost > cost_limit) {
    const double ratio = std::min<double>(1.0 * cost / cost_limit - 1, kPauseToRunRatioMax);
    const auto pause = std::chrono::ceil<Duration>(ratio * run_duration);
    loop_.StartTimer(pause_timer_, loop_.GetTime() + std::min(pause, kPauseMax),
                     [this] { StartWaiters(); });
  }
  StartWaiters();
}

FairScheduler::Waiter* FairScheduler::SelectWaiter() {
  while (!waiting_groups_.empty()) {
    Group& group = SelectByDeficit(waiting_groups_);
    while (!group.waiting_flows.empty()) {
      Flow& flow = SelectByDeficit(group.waiting_flows);
      if (!flow.waiters.empty()) return &flow.waiters.front();
      flow.unlink();
    }
    group.unlink();
  }
  return nullptr;
}

void FairScheduler::StartWaiters() {
  for (Waiter* waiter = nullptr;
       (waiter = SelectWaiter()) != nullptr && CanStartHeavy(waiter->ticket.spec_);) {
    Ticket& ticket = waiter->ticket;
    StartHeavy(ticket);
    ticket.flow_.deficit -= ticket.running_cost_;
    ticket.flow_.group.deficit -= ticket.running_cost_;
    waiter->unlink();
    waiter->started.NotifyAll();
  }
}

void FairScheduler::StartAgingTimer() {
  loop_.StartTimer(aging_timer_, loop_.GetTime() + kGenerationDuration, [this] {
    ++generation_;
    previous_running_cost_ = std::exchange(running_cost_, 0);
    StartWaiters();
    if (!waiting_groups_.empty()) StartAgingTimer();
  });
}

}  // namespace gyre::service
