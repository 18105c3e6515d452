// Acknowledged writes are durable, and deleted or expired items are never resurrected.

#include "membership/ring/keyspaces.h"
#include "tests/simulation/random_run.h"
#include "tests/simulation/scenario.h"

namespace gyre::sim {
namespace {

class DataScenario : public ScenarioTest {};
INSTANTIATE_TEST_SUITE_P(Seed, DataScenario, testing::Range<uint64_t>(0, 5));

TEST(Simulator, IsDeterministicForEachSeed) {
  DisableLogging();
  for (uint64_t seed = 0; seed < 30; ++seed) {
    EXPECT_EQ(RunRandomSimulation(seed, false).fingerprint,
              RunRandomSimulation(seed, false).fingerprint)
        << seed;
  }
}

TEST_P(DataScenario, FullDisksRejectOnlyNewValues) {
  SimCluster& cluster = BootstrapCluster(3);
  PutNumberedKeys(4);
  for (const auto space : {storage::DiskSpace::kLow, storage::DiskSpace::kReserveOnly}) {
    for (Host& host : cluster.hosts) host.disk.space = space;
    for (const auto kind : {ItemOperation::Kind::kPut, ItemOperation::Kind::kIncrement}) {
      const Result<ItemResult> result =
          ExecuteOperation(GetHost(0), {.kind = kind, .key = MakeTestKey("0")});
      EXPECT_TRUE(!result && !MayHaveApplied(result));
    }
    EXPECT_EQ(GetValue(GetHost(1), "0"), "0");
    DeleteKey(GetHost(0), std::to_string(std::to_underlying(space)));
  }

  // One full replica keeps its reserve, and catches up once it has space.
  GetHost(0).disk.space = GetHost(1).disk.space = storage::DiskSpace::kSufficient;
  PutValue(GetHost(2), "new", "value");
  RunFor(2s);
  EXPECT_EQ(GetStoredValue(GetHost(2), "new"), kAbsent);
  GetHost(2).disk.space = storage::DiskSpace::kSufficient;
  EXPECT_TRUE(cluster.RunUntil([&] { return GetStoredValue(GetHost(2), "new") == "value"; }));
}

TEST_P(DataScenario, QueryOmitsTombstonesAndRepairsThoseThatAQuorumLacks) {
  SimCluster& cluster = BootstrapCluster(3, 16, /*is_gc_enabled=*/false);
  const auto write_item = [&](ItemOperation::Kind kind, int index, ConsistencyLevel level) {
    const std::string key = storage::MakeItemKey(0, "queue", std::to_string(1000 + index));
    EXPECT_TRUE(ExecuteOperation(GetHost(0), {kind, level, key}));
  };
  const auto query_head = [&](Host& host) {
    std::optional<Result<service::Page>> page;
    host.ReadPage({.bounds = service::QueryBounds{"queue"}, .items_max = 1}, {},
                  [&](const auto& result) { page = result; });
    cluster.RunUntil([&] { return page.has_value(); });
    return std::string(storage::ExtractSortKey(page->value().items.at(0).key));
  };
  for (int i = 0; i < 600; ++i) write_item(ItemOperation::Kind::kDelete, i, ConsistencyLevel::kAll);
  write_item(ItemOperation::Kind::kPut, 600, ConsistencyLevel::kAll);
  size_t reply_bytes = 0;
  cluster.network.AddRule([&](const std::string&, const pb::Envelope& envelope) {
    reply_bytes += envelope.replies().payload().size();
    return DeliveryAction::kDeliver;
  });
  EXPECT_EQ(query_head(GetHost(0)), "1600");
  EXPECT_LT(reply_bytes, 1000);

  // Node 0 alone has a deletion, of an item whose put reached only nodes 0 and 1.
  const int rule = IsolateHost(GetHost(2));
  write_item(ItemOperation::Kind::kPut, 400, ConsistencyLevel::kQuorum);
  const int other_rule = IsolateHost(GetHost(1));
  write_item(ItemOperation::Kind::kDelete, 400, ConsistencyLevel::kOne);
  cluster.network.RemoveRule(rule);
  EXPECT_EQ(query_head(GetHost(0)), "1600");
  IsolateHost(GetHost(0));
  cluster.network.RemoveRule(other_rule);
  EXPECT_EQ(query_head(GetHost(1)), "1600");
}

TEST_P(DataScenario, ClockSkewCausesNoLostWriteOrEarlyExpiry) {
  BootstrapCluster(3);
  for (const Duration offset : {Duration(-1h), Duration(365 * 24h), Duration(0)}) {
    for (size_t i = 0; i < 3; ++i)
      PutValue(GetHost(i), "before" + std::to_string(i), "x", ConsistencyLevel::kQuorum, 20s);
    GetHost(1).SetClockOffset(offset);
    for (size_t i = 0; i < 6; ++i) {
      PutValue(GetHost(i % 3), "k", std::to_string(i));
      ASSERT_EQ(GetValue(GetHost((i + 1) % 3), "k"), std::to_string(i));
      if (i % 2 == 0) continue;
      DeleteKey(GetHost((i + 1) % 3), "k");
      ASSERT_EQ(GetValue(GetHost(i % 3), "k"), kAbsent);
    }
    for (size_t i = 0; i < 3; ++i)
      PutValue(GetHost(i), "after" + std::to_string(i), "x", ConsistencyLevel::kQuorum, 20s);

    for (const auto& [wait, expected] : {std::pair(18s, "x"), std::pair(3s, kAbsent)}) {
      RunFor(wait);
      for (size_t i = 0; i < 9; ++i) {
        EXPECT_EQ(GetValue(GetHost(i / 3), "before" + std::to_string(i % 3)), expected);
        EXPECT_EQ(GetValue(GetHost(i / 3), "after" + std::to_string(i % 3)), expected);
      }
    }
  }
}

TEST_P(DataScenario, ItemOverwrittenBeforeExpiryIsNeverReadAsExpired) {
  SimCluster& cluster = BootstrapCluster(3, 16, /*is_gc_enabled=*/false);
  PutValue(GetHost(0), "k", "brief", ConsistencyLevel::kAll, 1s);
  GetHost(0).SetClockOffset(1h);
  // The replica with the fast clock reads the item immediately, and another only after it expires.
  cluster.network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
    const bool should_drop =
        to == GetHost(1).address
            ? IsSentBy(GetHost(2), envelope) && HasWrite(envelope)
            : IsSentBy(GetHost(0), envelope) &&
                  HasRequest(replication::ReplicaRequest::Opcode::kPrepare, envelope);
    return should_drop ? DeliveryAction::kDrop : DeliveryAction::kDeliver;
  });
  const int hold_reads_rule =
      cluster.network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
        return to == GetHost(1).address && envelope.has_requests() && !HasWrite(envelope)
                   ? DeliveryAction::kHold
                   : DeliveryAction::kDeliver;
      });
  std::optional<Result<ItemResult>> result;
  GetHost(0).ExecuteOperation({.kind = ItemOperation::Kind::kPut,
                               .key = MakeTestKey("k"),
                               .if_version = storage::Timestamp()},
                              {1min},
                              [&](Result<ItemResult> completed) { result = std::move(completed); });
  RunFor(20ms);
  PutValue(GetHost(2), "k", "lasting");
  RunFor(2s);
  cluster.network.RemoveRule(hold_reads_rule);
  ASSERT_TRUE(cluster.RunUntil([&] { return result.has_value(); }));
  EXPECT_TRUE((*result && (*result)->condition_failed)) << GetStatus(*result);
  EXPECT_EQ(DecodeValue(result->value().record), "lasting");
}

TEST_P(DataScenario, DelayedWriteDoesNotOverwriteNewerWriteAfterRestart) {
  SimCluster& cluster = BootstrapCluster(3, 16, /*is_gc_enabled=*/false);
  const int delay_rule =
      cluster.network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
        return to == GetHost(1).address && IsSentBy(GetHost(0), envelope) && HasWrite(envelope)
                   ? DeliveryAction::kHold
                   : DeliveryAction::kDeliver;
      });
  PutValue(GetHost(0), "k", "old");
  PutValue(GetHost(2), "k", "new", ConsistencyLevel::kAll);
  GetHost(1).CrashNode();
  GetHost(1).StartNode();
  RunFor(1s);
  cluster.network.RemoveRule(delay_rule);
  RunFor(10ms);
  EXPECT_EQ(GetStoredValue(GetHost(1), "k"), "new");
}

TEST_P(DataScenario, AcknowledgedWritesSurvivePowerLossUnderLoad) {
  SimCluster& cluster = BootstrapCluster(3);
  const membership::NodeId id = GetHost(0).GetId();
  const uint64_t cluster_id = cluster.GetLatestRing()->GetState().cluster_id();
  SimWorkload workload(cluster, {.increment_weight = 2, .client_count = 8, .think_time_max = 2ms});
  for (int crash_index = 0; crash_index < 10; ++crash_index) {
    for (Host& cluster_host : cluster.hosts) cluster_host.disk.sync_time_max = 5ms;
    RunFor(100ms);
    for (Host& cluster_host : cluster.hosts) cluster_host.CrashNode();
    cluster.ClearFaults();
  }
  workload.StopClients();
  EXPECT_GT(workload.GetFailureCount(), 0);
  EXPECT_GT(workload.GetSuccessCount(), 100);
  EXPECT_EQ(workload.CheckHistories(), std::nullopt);
  EXPECT_EQ(GetHost(0).GetId(), id);
  EXPECT_EQ(cluster.GetLatestRing()->GetState().cluster_id(), cluster_id);
}

TEST_P(DataScenario, CompareAndSetIsLinearizableUnderRingChangesAndFaults) {
  SimCluster& cluster = BootstrapCluster(4);
  SimWorkload workload(cluster, {.get_weight = 1,
                                 .put_weight = 0,
                                 .delete_weight = 0,
                                 .conditional_weight = 5,
                                 .item_count = 1,
                                 .client_count = 5});
  cluster.AddHost();
  RunFor(400ms);
  const int partition_rule = IsolateHost(GetHost(1));
  RunFor(1s);
  cluster.network.RemoveRule(partition_rule);
  RemoveNode(GetHost(0), GetHost(2));
  RunFor(400ms);
  GetHost(3).CrashNode();
  RunFor(1s);
  GetHost(3).StartNode();
  EXPECT_TRUE(cluster.RunUntil([&] { return GetHost(2).IsRetired(); }));
  workload.StopClients();
  EXPECT_GT(workload.GetSuccessCount(), 100);
  WaitUntilConverged();
  EXPECT_EQ(workload.CheckHistories(), std::nullopt);
}

TEST_P(DataScenario, IncrementWithLostRepliesIsIndeterminateAndAppliedOnce) {
  SimCluster& cluster = BootstrapCluster(3);
  bool written = false;
  const int drop_replies_rule =
      cluster.network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
        written |= HasWrite(envelope);
        return written && to == GetHost(0).address && envelope.has_replies()
                   ? DeliveryAction::kDrop
                   : DeliveryAction::kDeliver;
      });
  const Result<ItemResult> result = ExecuteOperation(
      GetHost(0), {.kind = ItemOperation::Kind::kIncrement, .key = MakeTestKey("n"), .delta = 1});
  EXPECT_FALSE(GetStatus(result).ok());
  EXPECT_TRUE(MayHaveApplied(result));
  cluster.network.RemoveRule(drop_replies_rule);
  WaitUntilConverged();
  EXPECT_EQ(GetValue(GetHost(1), "n"), "1");
}

TEST_P(DataScenario, ContendingIncrementsAllSucceedExactlyOnce) {
  SimCluster& cluster = BootstrapCluster(12);
  SimWorkload workload(cluster, {.get_weight = 0,
                                 .put_weight = 0,
                                 .delete_weight = 0,
                                 .increment_weight = 1,
                                 .item_count = 1,
                                 .client_count = 8,
                                 .think_time_max = 1ms});
  RunFor(3s);
  workload.StopClients();
  EXPECT_EQ(workload.GetFailureCount(), 0);
  EXPECT_GT(workload.GetSuccessCount(), 200);
  EXPECT_EQ(workload.CheckHistories(), std::nullopt);
}

TEST_P(DataScenario, ReplicaThatMissedDeleteDoesNotResurrectKey) {
  SimCluster& cluster = BootstrapCluster(3);
  PutValue(GetHost(0), "cart", "apples", ConsistencyLevel::kAll);
  GetHost(2).CrashNode();
  DeleteKey(GetHost(0), "cart");
  RunFor(60s);
  for (Host& cluster_host : cluster.hosts) cluster_host.SetClockOffset(30 * 24h);
  RunFor(60s);
  ASSERT_EQ(GetStoredValue(GetHost(2), "cart"), "apples");
  ASSERT_EQ(CountRecords(GetHost(0)), 1);

  GetHost(2).StartNode();
  EXPECT_EQ(cluster.RunUntilConverged(5s), std::nullopt);
  for (Host& cluster_host : cluster.hosts) EXPECT_EQ(CountRecords(cluster_host), 0);
  EXPECT_EQ(GetValue(GetHost(2), "cart"), kAbsent);
}

TEST_P(DataScenario, RangeMovedBackToOriginalReplicaResurrectsNoKey) {
  SimCluster& cluster = BootstrapCluster(3);
  PutNumberedKeys(60);
  Host& temporary_host = cluster.AddHost();
  WaitUntilConverged();
  ASSERT_GT(CountRecords(temporary_host), 0);
  for (int i = 0; i < 60; ++i) DeleteKey(GetHost(0), std::to_string(i));
  WaitUntilConverged();
  RemoveNode(GetHost(0), temporary_host);
  WaitUntilConverged();
  for (Host& cluster_host : cluster.hosts) EXPECT_EQ(CountRecords(cluster_host), 0);
}

TEST_P(DataScenario, ReplayedWriteAndTombstoneDoNotOverwriteRecreatedKey) {
  SimCluster& cluster = BootstrapCluster(3);
  std::vector<std::pair<std::string, pb::Envelope>> captured_writes;
  const int capture_rule =
      cluster.network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
        if (HasWrite(envelope)) captured_writes.emplace_back(to, envelope);
        return DeliveryAction::kDeliver;
      });
  PutValue(GetHost(0), "k", "old", ConsistencyLevel::kAll);
  const size_t put_count = captured_writes.size();
  DeleteKey(GetHost(0), "k");
  cluster.network.RemoveRule(capture_rule);
  ASSERT_GT(captured_writes.size(), put_count);
  WaitUntilConverged();

  const auto replay = [&](size_t count) {
    for (size_t i = 0; i < count; ++i)
      cluster.network.Send(captured_writes[i].first, {}, captured_writes[i].second);
    RunFor(100ms);
  };
  replay(put_count);
  EXPECT_EQ(GetValue(GetHost(1), "k"), kAbsent);
  PutValue(GetHost(1), "k", "new");
  replay(captured_writes.size());
  WaitUntilConverged();
  EXPECT_EQ(GetValue(GetHost(2), "k"), "new");
}

TEST_P(DataScenario, DelayedPutIsRejectedAfterPurgeAndJoin) {
  using Kind = replication::ReplicaRequest::Opcode;
  SimCluster& cluster = BootstrapCluster(3);
  const int stall_rule =
      cluster.network.AddRule([&](const std::string&, const pb::Envelope& envelope) {
        return IsSentBy(GetHost(0), envelope) && HasWrite(envelope) ? DeliveryAction::kDrop
                                                                    : DeliveryAction::kDeliver;
      });
  // Tombstones are purged, but the repaired watermark, which a transfer would copy, never advances.
  cluster.network.AddRule([&](const std::string&, const pb::Envelope& envelope) {
    return HasRequest(Kind::kAdvanceRepairedWatermark, envelope) ? DeliveryAction::kDrop
                                                                 : DeliveryAction::kDeliver;
  });
  int completed_count = 0;
  for (int i = 0; i < 20; ++i) {
    GetHost(0).ExecuteOperation({ItemOperation::Kind::kPut, ConsistencyLevel::kQuorum,
                                 MakeTestKey(std::to_string(i)), "stalled"},
                                {1h}, [&](const Result<ItemResult>&) { ++completed_count; });
  }
  RunFor(10ms);
  for (int i = 0; i < 20; ++i) {
    ASSERT_EQ(DecodeValue(ExecuteOperation(GetHost(1), {.level = ConsistencyLevel::kAll,
                                                        .key = MakeTestKey(std::to_string(i))})
                              .value()
                              .record),
              "stalled");
    DeleteKey(GetHost(1), std::to_string(i));
  }
  WaitUntilConverged();
  cluster.network.AddRule([&](const std::string&, const pb::Envelope& envelope) {
    return HasRequest(Kind::kAdvanceLowWatermark, envelope) ? DeliveryAction::kDrop
                                                            : DeliveryAction::kDeliver;
  });
  GetHost(0).PauseNode(20s);
  for (int i = 0; i < 3; ++i) cluster.AddHost();
  ASSERT_TRUE(cluster.RunUntil(
      [&] { return cluster.GetLatestRing()->GetCurrentLayout().GetNodeIds().size() > 3; }, 19s));

  ASSERT_EQ(completed_count, 0);
  cluster.network.RemoveRule(stall_rule);
  ASSERT_TRUE(cluster.RunUntil([&] { return completed_count == 20; }));
  RunFor(20s);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(GetValue(GetHost(1), std::to_string(i)), kAbsent);
}

TEST_P(DataScenario, ExpiryResurrectsNoOlderVersionAndRepairTerminates) {
  SimCluster& cluster = BootstrapCluster(3);
  const int key_count = GetParam() == 0 ? 100'000 : 300;
  int written = 0;
  const auto put_keys = [&](ConsistencyLevel level, Duration ttl) {
    written = 0;
    std::vector<ItemOperation> puts(key_count, {ItemOperation::Kind::kPut, level, "", "x", {ttl}});
    for (int i = 0; i < key_count; ++i) puts[i].key = MakeTestKey(std::to_string(i));
    GetHost(0).ExecuteStream(
        std::move(puts), service::OperationStream::OverloadPolicy::kWait, {1h},
        [&](size_t, const Result<ItemResult>& result) { written += result.has_value(); });
    ASSERT_TRUE(cluster.RunUntil([&] { return written == key_count; }));
  };
  put_keys(ConsistencyLevel::kAll, 0s);
  GetHost(2).CrashNode();
  put_keys(ConsistencyLevel::kQuorum, 1s);
  RunFor(2s);
  ASSERT_EQ(GetStoredValue(GetHost(2), "7"), "x");
  GetHost(2).StartNode();
  EXPECT_EQ(GetValue(GetHost(2), "7"), kAbsent);
  EXPECT_TRUE(cluster.RunUntil(
      [&] {
        return CountRecords(GetHost(0)) + CountRecords(GetHost(1)) + CountRecords(GetHost(2)) == 0;
      },
      600s));

  RunFor(60s);
  int request_count = 0;
  cluster.network.AddRule([&](const std::string&, const pb::Envelope& envelope) {
    request_count += envelope.has_requests() ? 1 : 0;
    return DeliveryAction::kDeliver;
  });
  RunFor(10s);
  EXPECT_EQ(request_count, 0);
}

TEST_P(DataScenario, RestartedNodeRejectsAndDeletesDroppedKeyspace) {
  BootstrapCluster(3);
  const auto create = [](pb::ClusterState& state) {
    return membership::CreateKeyspace(state, "a", 0s);
  };
  ASSERT_EQ(ProposeChange(GetHost(0), create), absl::OkStatus());
  const ItemOperation put{ItemOperation::Kind::kPut, ConsistencyLevel::kAll,
                          storage::MakeItemKey(1, "k", ""), "x"};
  ASSERT_EQ(GetStatus(ExecuteOperation(GetHost(0), put)), absl::OkStatus());
  PutValue(GetHost(0), "k", "stays");
  GetHost(2).CrashNode();

  ASSERT_EQ(
      ProposeChange(GetHost(0),
                    [](pb::ClusterState& state) { return membership::DropKeyspace(state, 1); }),
      absl::OkStatus());
  ASSERT_EQ(ProposeChange(GetHost(0), create), absl::OkStatus());
  EXPECT_NE(membership::FindKeyspace(GetHost(0).GetRing()->GetState(), "a")->id(), 1);
  RunFor(100ms);
  GetHost(2).StartNode();
  EXPECT_TRUE(absl::IsNotFound(GetStatus(ExecuteOperation(GetHost(2), {.key = put.key}))));
  WaitUntilConverged();
  EXPECT_EQ(CountRecords(GetHost(2)), 1);
  EXPECT_EQ(GetValue(GetHost(2), "k"), "stays");
}

TEST_P(DataScenario, LevelOneWriteSucceedsInMinorityPartitionAndConverges) {
  SimCluster& cluster = BootstrapCluster(3);
  const int partition_rule = IsolateHost(GetHost(0));
  PutValue(GetHost(1), "k", "majority");
  RunFor(1s);
  PutValue(GetHost(0), "k", "minority", ConsistencyLevel::kOne);
  const Result<ItemResult> rejected_result = ExecuteOperation(
      GetHost(0), {ItemOperation::Kind::kPut, ConsistencyLevel::kQuorum, MakeTestKey("k"), "no"});
  EXPECT_FALSE(GetStatus(rejected_result).ok() || MayHaveApplied(rejected_result));
  cluster.network.RemoveRule(partition_rule);
  WaitUntilConverged();
  EXPECT_EQ(GetValue(GetHost(2), "k"), "minority");
}

TEST_P(DataScenario, CorruptStoreIsRebuiltWithoutVotingOnLostData) {
  SimCluster& cluster = BootstrapCluster(3);
  const int partition_rule = IsolateHost(GetHost(2));
  PutNumberedKeys(40);
  GetHost(1).CrashNode();
  GetHost(1).disk.is_corrupt = true;
  GetHost(1).StartNode();
  // Without anti-entropy, only one healthy replica has the writes.
  const int drop_scans_rule =
      cluster.network.AddRule([](const std::string&, const pb::Envelope& envelope) {
        return envelope.rpc_request().has_scan() ? DeliveryAction::kDrop : DeliveryAction::kDeliver;
      });
  cluster.network.RemoveRule(partition_rule);
  EXPECT_EQ(GetValue(GetHost(1), "0"), "0");
  ASSERT_TRUE(cluster.RunUntil([&] { return GetHost(1).last_shutdown_request.has_value(); }));
  const int hold_replies_rule =
      cluster.network.AddRule([&](const std::string&, const pb::Envelope& envelope) {
        return IsSentBy(GetHost(0), envelope) && envelope.has_replies() ? DeliveryAction::kHold
                                                                        : DeliveryAction::kDeliver;
      });
  cluster.scheduler.ScheduleAfter(100ms, [&] { cluster.network.RemoveRule(hold_replies_rule); });
  ExpectNumberedKeys(GetHost(2), 40);
  cluster.network.RemoveRule(drop_scans_rule);
  WaitUntilConverged();
  EXPECT_EQ(GetHost(1).last_shutdown_request->reason,
            node::ShutdownRequest::ShutdownReason::kSalvageRequired);
  EXPECT_EQ(CountRecords(GetHost(1)), 40);
}

}  // namespace
}  // namespace gyre::sim
