// Deadlines, cancellation and per-key ordering in the service layer.

#include <gmock/gmock.h>
#include <array>
#include <deque>
#include <map>

#include "tests/simulation/scenario.h"

namespace gyre::sim {
namespace {

using Kind = ItemOperation::Kind;
using Policy = service::OperationStream::OverloadPolicy;

class ServiceScenario : public ScenarioTest {
 protected:
  struct Completion {
    std::optional<Result<ItemResult>> result;
    Duration latency{};
  };

  ServiceScenario() {
    loop_count_ = 1;  // Calls on different loops would not share a queue.
    BootstrapCluster(3);
  }

  static ItemOperation MakeIncrement(ConsistencyLevel level = ConsistencyLevel::kQuorum) {
    return {.kind = Kind::kIncrement, .level = level, .key = MakeTestKey("k"), .delta = 1};
  }
  static std::vector<ItemOperation> MakeNumberedPuts(int count) {
    std::vector<ItemOperation> puts(count, {.kind = Kind::kPut, .key = MakeTestKey("k")});
    for (int i = 0; i < count; ++i) puts[i].value = std::to_string(i);
    return puts;
  }
  const Completion& StartOperation(const ItemOperation& operation, CallLimits limits) {
    Completion& completion = completions_.emplace_back();
    GetHost(0).ExecuteOperation(operation, limits,
                                [&, start = cluster_->scheduler.GetTime()](const auto& result) {
                                  completion = {result, cluster_->scheduler.GetTime() - start};
                                });
    return completion;
  }
  const std::map<size_t, Result<ItemResult>>& RunStream(
      const std::vector<ItemOperation>& operations, Policy policy, CallLimits limits) {
    stream_results_.clear();
    GetHost(0).ExecuteStream(operations, policy, limits, [&](size_t index, const auto& result) {
      stream_results_[index] = result;
    });
    EXPECT_TRUE(cluster_->RunUntil([&] { return stream_results_.size() == operations.size(); }));
    return stream_results_;
  }
  int HoldReplies() {
    return cluster_->network.AddRule([](const std::string&, const pb::Envelope& envelope) {
      return envelope.has_replies() ? DeliveryAction::kHold : DeliveryAction::kDeliver;
    });
  }
  static void ExpectNotApplied(const Completion& completion, Duration latency_max) {
    ASSERT_TRUE(completion.result && !*completion.result);
    EXPECT_FALSE(MayHaveApplied(*completion.result));
    EXPECT_LE(completion.latency, latency_max);
  }

  std::deque<Completion> completions_;
  std::map<size_t, Result<ItemResult>> stream_results_;
};
INSTANTIATE_TEST_SUITE_P(Seed, ServiceScenario, testing::Range<uint64_t>(0, 5));

TEST_P(ServiceScenario, UpdateAtAllDoesNotBlockUpdatesAtQuorum) {
  GetHost(2).CrashNode();
  const Completion& at_all = StartOperation(MakeIncrement(ConsistencyLevel::kAll), {5s});
  RunFor(100ms);
  const Completion& at_quorum = StartOperation(MakeIncrement(), {1s});
  RunFor(6s);
  EXPECT_EQ(GetStatus(at_quorum.result.value()), absl::OkStatus());
  ExpectNotApplied(at_all, 5100ms);
  EXPECT_EQ(GetValue(GetHost(1), "k"), "1");
}

TEST_P(ServiceScenario, UpdateAtAllIsNotRepeatedAfterConcurrentUpdatesAtQuorum) {
  const int hold_rule =
      cluster_->network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
        return to == GetHost(2).address && HasWrite(envelope) ? DeliveryAction::kHold
                                                              : DeliveryAction::kDeliver;
      });
  const Completion& at_all = StartOperation(MakeIncrement(ConsistencyLevel::kAll), {5s});
  RunFor(50ms);
  ASSERT_EQ(GetStatus(ExecuteOperation(GetHost(0), MakeIncrement())), absl::OkStatus());
  RunFor(50ms);
  ASSERT_FALSE(at_all.result);
  cluster_->network.RemoveRule(hold_rule);
  RunFor(5s);
  EXPECT_EQ(GetStatus(at_all.result.value()), absl::OkStatus());
  EXPECT_EQ(GetValue(GetHost(1), "k"), "2");
}

TEST_P(ServiceScenario, QueuedOperationsFailAtTheirOwnDeadlinesAsNotApplied) {
  const int hold_rule = HoldReplies();
  const Completion& first_update = StartOperation(MakeIncrement(), {5s});
  const Completion& first_read = StartOperation({.key = MakeTestKey("k")}, {5s});
  RunFor(100ms);
  const Completion& expiring_update = StartOperation(MakeIncrement(), {1s});
  const Completion& cancelled_update = StartOperation(MakeIncrement(), {.cancel_after = 1s});
  const Completion& expiring_read = StartOperation({.key = MakeTestKey("k")}, {1s});
  const Completion& last_read = StartOperation({.key = MakeTestKey("k")}, {5s});
  RunFor(2s);
  for (const Completion* completion : {&expiring_update, &cancelled_update, &expiring_read})
    ExpectNotApplied(*completion, 1010ms);

  cluster_->network.RemoveRule(hold_rule);
  RunFor(1s);
  for (const Completion* completion : {&first_update, &first_read, &last_read})
    EXPECT_EQ(GetStatus(completion->result.value()), absl::OkStatus());
  EXPECT_EQ(GetValue(GetHost(1), "k"), "1");
}

TEST_P(ServiceScenario, ExpiredUpdateLeavesItsRoundAndIsNotApplied) {
  const int hold_rule = HoldReplies();
  const Completion& expiring_update = StartOperation(MakeIncrement(), {1s});
  const Completion& lasting_update = StartOperation(MakeIncrement(), {5s});
  RunFor(2s);
  ExpectNotApplied(expiring_update, 1010ms);
  cluster_->network.RemoveRule(hold_rule);
  RunFor(1s);
  EXPECT_EQ(GetStatus(lasting_update.result.value()), absl::OkStatus());
  EXPECT_EQ(GetValue(GetHost(1), "k"), "1");
}

TEST_P(ServiceScenario, CancellationEndsAQuorumCall) {
  HoldReplies();
  const Completion& put = StartOperation(MakeNumberedPuts(1)[0], {.cancel_after = 700ms});
  RunFor(1s);
  ExpectNotApplied(put, 710ms);
}

TEST_P(ServiceScenario, CancelledStreamStartsNoFurtherOperation) {
  for (const Policy policy : {Policy::kWait, Policy::kPauseOrReject}) {
    const auto& results =
        RunStream(MakeNumberedPuts(1000), policy, {.timeout = 1h, .cancel_after = 50ms});
    const int success_count =
        std::ranges::count_if(results, [](const auto& entry) { return entry.second.has_value(); });
    ASSERT_GT(success_count, 0);
    ASSERT_LT(success_count, 400);
    for (int i = success_count + 1; i < 1000; ++i)
      ASSERT_FALSE(results.at(i) || MayHaveApplied(results.at(i)));
    RunFor(5s);
    EXPECT_THAT(GetValue(GetHost(1), "k"),
                testing::AnyOf(std::to_string(success_count - 1), std::to_string(success_count)));
  }
}

TEST_P(ServiceScenario, LoadLimitReachesOtherCoordinatorsAndExpiresDespiteTheirTraffic) {
  using Origin = messaging::LoadLimit::Origin;
  const auto get_load_limit = [&](size_t index) -> messaging::LoadLimit& {
    return GetHost(index).GetNode().GetShard(0).GetLoadLimit();
  };
  // Its operations are heavy, and so request no limit of their own.
  const auto put_large_value = [&](size_t index) {
    PutValue(GetHost(index), "k", std::string(40'000, 'v'), ConsistencyLevel::kAll);
  };
  const auto get_time = [&] { return GetHost(1).GetNode().GetShard(0).GetLoop().GetTime(); };
  RunFor(2s);
  get_load_limit(0).RecordLimit(Origin::kLocalLoop, 1, 100'000,
                                GetHost(0).GetNode().GetShard(0).GetLoop().GetTime());
  // Host 1 receives the limit only from host 2, the replica that it shares with host 0.
  const int drop_rule =
      cluster_->network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
        return to == GetHost(1).address && IsSentBy(GetHost(0), envelope)
                   ? DeliveryAction::kDrop
                   : DeliveryAction::kDeliver;
      });
  for (const size_t index : {0, 1}) PutValue(GetHost(index), "k", std::string(40'000, 'v'));
  EXPECT_EQ(get_load_limit(1).GetLimit(Origin::kReply, get_time()), 100'000);

  cluster_->network.RemoveRule(drop_rule);
  for (const Time end = get_time() + 4 * messaging::LoadLimit::kLifetime; get_time() < end;
       RunFor(20ms)) {
    for (const size_t index : {0, 1, 2}) put_large_value(index);
  }
  EXPECT_EQ(get_load_limit(1).GetLimit(Origin::kReply, get_time()), 0);
}

TEST_P(ServiceScenario, StreamKeepsTheOrderOfOperationsOnOneItem) {
  std::vector<ItemOperation> operations;
  for (const ItemOperation& put : MakeNumberedPuts(20)) {
    operations.append_range(std::array{put, MakeIncrement(ConsistencyLevel::kAll), MakeIncrement(),
                                       ItemOperation{.key = put.key}});
  }
  for (const auto& [index, result] : RunStream(operations, Policy::kWait, {1h})) {
    EXPECT_EQ(DecodeValue(result.value().record),
              std::to_string(index / 4 + std::min<size_t>(index % 4, 2)));
  }
}

}  // namespace

}  // namespace gyre::sim
