#include <gtest/gtest.h>
#include <algorithm>
#include <deque>

#include "src/service/admission/fair_scheduler.h"
#include "tests/simulation/scheduler.h"

namespace gyre::service {
namespace {

constexpr size_t kSmallCost = 2048;
constexpr FairScheduler::RequestKind kKind{};

class FairSchedulerTest : public testing::Test {
 protected:
  struct Client {
    explicit Client(FairScheduler::Group& group) : flow(group) {}
    FairScheduler::Flow flow;
    size_t success_count = 0;
    Duration latency_max{};
  };

  // Keeps `concurrency` operations outstanding. All clients share one FIFO server.
  Client& AddClient(FairScheduler::Group& group, int concurrency, size_t cost = kSmallCost,
                    FairScheduler* scheduler = nullptr) {
    Client& client = clients_.emplace_back(group);
    for (int i = 0; i < concurrency; ++i)
      tasks_.Spawn(RunOperations(scheduler != nullptr ? *scheduler : scheduler_, client, cost));
    return client;
  }
  // The server takes 10 us for each kSmallCost, and the network 1 ms.
  Task<> RunOperations(FairScheduler& scheduler, Client& client, size_t cost) {
    while (true) {
      const Time start = loop_.GetTime();
      FairScheduler::Ticket ticket(scheduler, client.flow, {cost});
      if (!ticket.HasStarted()) co_await ticket.WaitForStart({});
      server_busy_until_ =
          std::max(server_busy_until_, loop_.GetTime()) + 10us * (cost / kSmallCost);
      co_await Sleep(loop_, server_busy_until_ + 1ms - loop_.GetTime());
      ticket.RecordSuccess(loop_.GetTime(), loop_.GetTime() - start, kKind);
      ++client.success_count;
      client.latency_max = std::max(client.latency_max, loop_.GetTime() - start);
    }
  }
  void MeasureSteadyState() {
    simulation_.RunFor(400ms);
    for (Client& client : clients_) {
      client.success_count = 0;
      client.latency_max = {};
    }
    simulation_.RunFor(500ms);
  }

  sim::Scheduler simulation_{1};
  sim::SimLoop loop_{simulation_};
  messaging::LoadLimit load_limit_;
  FairScheduler scheduler_{loop_, load_limit_};
  FairScheduler other_scheduler_{loop_, load_limit_};
  FairScheduler::Group first_group_;
  FairScheduler::Group second_group_;
  FairScheduler::Group third_group_;
  std::deque<Client> clients_;
  Time server_busy_until_{};
  TaskScope tasks_;
};

TEST_F(FairSchedulerTest, LightClientDoesNotWaitBehindTheBacklogOfHeavyOnes) {
  const Client& large_client = AddClient(first_group_, 2000);
  const Client& small_client = AddClient(first_group_, 250, 2 * kSmallCost);
  const Client& light_client = AddClient(first_group_, 1);
  MeasureSteadyState();
  EXPECT_LT(light_client.latency_max, 5ms);  // The backlog takes 25 ms.
  EXPECT_GT(large_client.success_count + 2 * small_client.success_count, 45'000);
  EXPECT_NEAR(large_client.success_count, 2 * small_client.success_count, 1000);
}

TEST_F(FairSchedulerTest, LightClientLimitsTheHeavyClientsOfAnotherLoop) {
  const Client& heavy_client = AddClient(first_group_, 2000, kSmallCost, &other_scheduler_);
  const Client& light_client = AddClient(second_group_, 1);
  MeasureSteadyState();
  EXPECT_LT(light_client.latency_max, 5ms);
  EXPECT_GT(heavy_client.success_count, 40'000);
}

TEST_F(FairSchedulerTest, OperationsAboveTheLimitLeavePausesForALightClient) {
  const Client& heavy_client = AddClient(first_group_, 16, size_t{2} << 20, &other_scheduler_);
  const Client& light_client = AddClient(second_group_, 1);
  simulation_.RunFor(1s);  // The backlog from before the first limit drains.
  MeasureSteadyState();
  // One heavy operation takes 10 ms, so without pauses each client would complete 50.
  EXPECT_LT(light_client.latency_max, 12ms);
  EXPECT_GT(light_client.success_count, 200);
  EXPECT_GE(heavy_client.success_count, 8);
}

TEST_F(FairSchedulerTest, LimitLastsAsLongAsASlowLightOperation) {
  const auto get_limit = [&] {
    return load_limit_.GetLimit(messaging::LoadLimit::Origin::kLocalLoop, loop_.GetTime());
  };
  FairScheduler::Flow flow(first_group_);
  {
    FairScheduler::Ticket ticket(scheduler_, flow, {kSmallCost});
    for (int i = 0; i < 2; ++i) ticket.RecordSuccess(loop_.GetTime(), 1ms, kKind);
    simulation_.RunFor(3s);
    EXPECT_GT(get_limit(), 0);
  }
  simulation_.RunFor(2s);
  EXPECT_EQ(get_limit(), 0);
}

TEST_F(FairSchedulerTest, QueuedReadsOfUnknownSizeAreChargedByTheFirstResult) {
  load_limit_.RecordLimit(messaging::LoadLimit::Origin::kReply, 1, 64 << 10, loop_.GetTime());
  SizeEstimator value_size(0);
  FairScheduler::Flow flow(first_group_);
  std::deque<FairScheduler::Ticket> tickets;
  TaskScope waits;
  for (int i = 0; i < 100; ++i) {
    auto& ticket = tickets.emplace_back(
        scheduler_, flow,
        FairScheduler::OperationSpec{.cost = kSmallCost, .result_size_estimator = &value_size});
    if (!ticket.HasStarted()) waits.Spawn(ticket.WaitForStart({}));
  }
  simulation_.RunFor(1ms);
  const auto started_count = std::ranges::count_if(tickets, &FairScheduler::Ticket::HasStarted);
  EXPECT_LE(started_count, 10);
  value_size.RecordSample(size_t{2} << 20);
  for (int i = 0; i < started_count; ++i) tickets.pop_front();
  EXPECT_EQ(std::ranges::count_if(tickets, &FairScheduler::Ticket::HasStarted), 1);
  simulation_.RunFor(20s);
}

TEST_F(FairSchedulerTest, IsolatedSlowOperationsDoNotLowerTheLimit) {
  FairScheduler::Flow flow(first_group_);
  for (int i = 1; i <= 2000; ++i) {
    FairScheduler::Ticket ticket(scheduler_, flow, {kSmallCost});
    const Duration latency = i % 10 == 0 ? 5ms : 1ms;
    simulation_.RunFor(latency);
    ticket.RecordSuccess(loop_.GetTime(), latency, kKind);
  }
  EXPECT_GT(load_limit_.GetLimit(messaging::LoadLimit::Origin::kLocalLoop, loop_.GetTime()),
            2 << 20);
}

TEST_F(FairSchedulerTest, FastOperationAboveTheLimitCausesNoPause) {
  load_limit_.RecordLimit(messaging::LoadLimit::Origin::kReply, 1, 64 << 10, loop_.GetTime());
  FairScheduler::Flow flow(first_group_);
  for (int i = 0; i < 2; ++i) {
    FairScheduler::Ticket ticket(scheduler_, flow, {size_t{1} << 20});
    EXPECT_TRUE(ticket.HasStarted());
    simulation_.RunFor(500us);
    ticket.RecordSuccess(loop_.GetTime(), 500us, kKind);
  }
}

TEST_F(FairSchedulerTest, GroupGainsNothingFromManyFlows) {
  for (int i = 0; i < 500; ++i) AddClient(first_group_, 4);
  const Client& other_client = AddClient(second_group_, 500);

  const Client& light_client = AddClient(third_group_, 1);
  MeasureSteadyState();
  EXPECT_LT(light_client.latency_max, 5ms);
  EXPECT_NEAR(other_client.success_count, 25'000, 3000);
}

TEST_F(FairSchedulerTest, HeavyOperationsStartAtOnceWithoutALightClient) {
  FairScheduler::Flow flow(first_group_);
  std::deque<FairScheduler::Ticket> tickets;
  for (int i = 0; i < 5000; ++i)
    EXPECT_TRUE(tickets.emplace_back(scheduler_, flow, FairScheduler::OperationSpec{kSmallCost})
                    .HasStarted());
}

TEST_F(FairSchedulerTest, BlockedOperationsDoNotHoldTheLimit) {
  FairScheduler::Flow blocked_flow(first_group_);
  const FairScheduler::Ticket blocked_ticket(scheduler_, blocked_flow, {size_t{8} << 20});
  AddClient(first_group_, 1);
  const Client& heavy_client = AddClient(first_group_, 100);
  MeasureSteadyState();
  EXPECT_GT(heavy_client.success_count, 10'000);
}

TEST_F(FairSchedulerTest, PacedOperationsStartOverSeveralIterations) {
  FairScheduler::Flow flow(first_group_);
  std::deque<FairScheduler::Ticket> tickets;
  TaskScope waits;
  for (int i = 0; i < 1000; ++i) {
    auto& ticket = tickets.emplace_back(
        scheduler_, flow, FairScheduler::OperationSpec{.cost = kSmallCost, .is_paced = true});
    if (!ticket.HasStarted()) waits.Spawn(ticket.WaitForStart({}));
  }
  EXPECT_LT(std::ranges::count_if(tickets, &FairScheduler::Ticket::HasStarted), 100);
  simulation_.RunFor(1ms);
  EXPECT_TRUE(std::ranges::all_of(tickets, &FairScheduler::Ticket::HasStarted));
}

}  // namespace

}  // namespace gyre::service
