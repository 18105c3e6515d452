#pragma once

#include <array>
#include <boost/intrusive/list.hpp>

#include "runtime/synchronization.h"
#include "src/messaging/load_limit.h"
#include "src/node/metrics/request_metrics.h"
#include "src/service/admission/size_estimator.h"

namespace gyre::service {

// Decides when the admitted operations of one loop start. Once started, operations share FIFO
// queues to the replicas and their logs, so a backlog must wait here in order not to delay other
// clients.
//
// Operations of a light flow, one with only a few in flight, start at once. Those of heavy flows
// wait in two cases, and are then served by deficit round robin over groups and then over flows:
//
//  - While light flows are active on any loop that shares a replica with this one, the running cost
//    of heavy flows has a limit, which keeps the light flows' latency at a small multiple of its
//    baseline. As in Swift, an operation that alone exceeds the limit is followed by a pause.
//  - Only a few paced operations start in each loop iteration, so that a loop short of CPU still
//    drains its sockets. The backlog then forms here, where admission control can see and limit it.
class FairScheduler {
  using Hook =
      boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
  template <typename T>
  using List = boost::intrusive::list<T, boost::intrusive::constant_time_size<false>>;

 public:
  using RequestKind = node::RequestMetrics::RequestKind;

  class Ticket;
  struct Group;
  struct Waiter : Hook {
    Ticket& ticket;
    AsyncConditionVariable started;
  };
  // The operations of one client.
  struct Flow : Hook {
    explicit Flow(Group& group) : group(group) {}
    Group& group;
    size_t demand = 0;  // The cost of its waiting and running operations.
    Time heavy_until = Time::min();
    int64_t deficit = 0;
    List<Waiter> waiters;
  };
  // The flows of one tenant.
  struct Group : Hook {
    size_t demand = 0;
    int64_t deficit = 0;
    List<Flow> waiting_flows;
  };

  struct OperationSpec {
    size_t cost;
    bool is_paced;  // True if the client's input has no flow control.
    // If set, `cost` includes its estimate, which may have risen by the time the operation starts.
    const SizeEstimator* result_size_estimator = nullptr;
  };

  // Tracks one operation until it is destroyed.
  class Ticket {
   public:
    Ticket(FairScheduler& scheduler, Flow& flow, OperationSpec spec);
    Ticket(const Ticket&) = delete;
    ~Ticket();

    bool HasStarted() const { return state_ != State::kWaiting; }
    // Requires !HasStarted(). Returns once the operation may start, or `context` has expired.
    Task<> WaitForStart(RequestContext context);
    // Requests of one `kind` have similar latencies on an idle cluster.
    void RecordSuccess(Time now, Duration latency, RequestKind kind);

   private:
    friend class FairScheduler;
    enum class State : uint8_t { kWaiting, kHeavy, kLight };

    FairScheduler& scheduler_;
    Flow& flow_;
    const OperationSpec spec_;
    const size_t demand_;
    const size_t initial_result_bytes_;
    size_t running_cost_ = 0;
    State state_ = State::kWaiting;
    uint32_t generation_ = 0;
    Time start_time_{};
    bool has_succeeded_ = false;
  };

  FairScheduler(Loop& loop, messaging::LoadLimit& load_limit)
      : loop_(loop), load_limit_(load_limit) {}

 private:
  bool CanStartHeavy(const OperationSpec& spec) const;
  void StartHeavy(Ticket& ticket);
  void FinishHeavy(const Ticket& ticket);
  // Returns the next waiter in round-robin order, or null if there is none.
  Waiter* SelectWaiter();
  void StartWaiters();
  void StartAgingTimer();
  void RecordLightLatency(Time now, Duration latency, RequestKind kind);
  void PublishCostLimit();
  // Returns 0 if there is no limit.
  size_t GetCostLimit() const {
    return load_limit_.GetLimit(messaging::LoadLimit::Origin::kReply, loop_.GetTime());
  }

  Loop& loop_;
  messaging::LoadLimit& load_limit_;
  List<Group> waiting_groups_;
  const Group* last_group_ = nullptr;  // Only compared, since the group may be gone.
  Time multi_group_until_ = Time::min();
  // The cost of running heavy operations that started in this generation, and in the previous one.
  // Older ones do not count: they are probably blocked on an unavailable replica.
  size_t running_cost_ = 0;
  size_t previous_running_cost_ = 0;
  uint32_t generation_ = 0;
  Timer aging_timer_;
  Timer pause_timer_;
  size_t light_count_ = 0;
  Timer republish_timer_;
  // The limit that this loop's light flows need.
  size_t requested_cost_limit_ = 0;
  Time last_light_success_ = Time::min();
  // The light flows' mean latency while the limit is near its minimum.
  std::array<Duration, node::RequestMetrics::kRequestKindCount> baseline_latency_{};
  bool was_above_target_ = false;
  Time last_decrease_time_ = Time::min();
  size_t paced_start_count_ = 0;
  Timer pacing_timer_;
};

}  // namespace gyre::service
