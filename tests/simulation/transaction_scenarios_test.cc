// Request ids, transactions and the upgrade that enables them.

#include <gmock/gmock.h>
#include <deque>
#include <set>

#include "runtime/format.h"
#include "src/api/request_id.h"
#include "tests/simulation/scenario.h"

namespace gyre::sim {
namespace {

using Kind = ItemOperation::Kind;
using Opcode = replication::ReplicaRequest::Opcode;
using replication::Transaction;
using replication::TransactionResult;

class TransactionScenario : public ScenarioTest {
 protected:
  std::string GenerateId(Duration age = 0s) {
    const uint64_t random_high = cluster_->scheduler.DrawRandom();
    return EncodeRequestId((kInitialWallTime + cluster_->scheduler.GetTime() - age).count(),
                           random_high, cluster_->scheduler.DrawRandom());
  }
  static ItemOperation MakeIncrement(const std::string& key, int64_t delta = 1,
                                     std::string id = "") {
    return {.kind = Kind::kIncrement,
            .key = MakeTestKey(key),
            .delta = delta,
            .request = {std::move(id)}};
  }
  static Transaction MakeTransfer(std::string id = "") {
    return {.operations = {MakeIncrement("a", -1), MakeIncrement("b")}, .request = {std::move(id)}};
  }
  // Returns the value, or the text of the error.
  std::string RunOperation(Host& coordinator, const ItemOperation& operation) {
    const Result<ItemResult> result = ExecuteOperation(coordinator, operation);
    return result ? DecodeValue(result->record) : GetStatus(result).ToString();
  }
  std::optional<Result<TransactionResult>>& StartTransaction(Host& coordinator,
                                                             const Transaction& transaction) {
    auto& result = results_.emplace_back();
    coordinator.ExecuteTransaction(transaction, {},
                                   [&result](const auto& completed) { result = completed; });
    return result;
  }
  // Returns the values of the results, or the text of the error.
  std::string WaitForValues(const std::optional<Result<TransactionResult>>& result) {
    if (!cluster_->scheduler.RunUntil([&] { return result.has_value(); }, 1h)) return "(no result)";
    if (!*result) return GetStatus(*result).ToString();
    std::vector<std::string> values;
    for (const ItemResult& item : (*result)->results) values.push_back(DecodeValue(item.record));
    return JoinText(values, " ");
  }
  std::string RunTransaction(Host& coordinator, const Transaction& transaction) {
    return WaitForValues(StartTransaction(coordinator, transaction));
  }
  static bool HasSystemRequest(Opcode opcode, const pb::Envelope& envelope) {
    std::string_view packed = envelope.requests().payload();
    for (replication::ReplicaRequest request; DecodeBatchEntry(packed, request);) {
      if (request.opcode == opcode && storage::IsSystemKey(request.key)) return true;
    }
    return false;
  }
  // Starts a transfer whose coordinator crashes once its intents are written, and before any other
  // node has its commit.
  void AbandonTransfer(const Transaction& transaction) {
    bool is_committing = false;
    const int rule =
        cluster_->network.AddRule([&](const std::string&, const pb::Envelope& envelope) {
          is_committing |= HasSystemRequest(Opcode::kWrite, envelope);
          return is_committing && IsSentBy(GetHost(0), envelope) ? DeliveryAction::kDrop
                                                                 : DeliveryAction::kDeliver;
        });
    StartTransaction(GetHost(0), transaction);
    ASSERT_TRUE(cluster_->scheduler.RunUntil([&] { return is_committing; }, 1s));
    GetHost(0).CrashNode();
    cluster_->network.RemoveRule(rule);
  }
  void RestartWithProtocol(Host& host, uint32_t protocol) {
    host.CrashNode();
    host.options.protocol = protocol;
    host.StartNode();
    RunFor(2s);
  }
  void BootstrapOlderCluster() {
    DisableLogging();
    cluster_.emplace(ClusterConfig{GetParam()});
    cluster_->protocol = kRequestIdProtocol - 1;
    ASSERT_TRUE(cluster_->BootstrapCluster());
  }
  absl::Status FinalizeUpgrade() {
    return GetStatus(
        CallAdmin<v1::FinalizeUpgradeResponse>(GetHost(0), v1::FinalizeUpgradeRequest()));
  }

 private:
  std::deque<std::optional<Result<TransactionResult>>> results_;
};

TEST_P(TransactionScenario, RepeatReturnsFirstOutcomeAfterEveryReplicaIsReplaced) {
  BootstrapCluster(3);
  for (Host& host : cluster_->hosts) {
    host.options.replication_options.request_retention =
        cluster_->replication_options.request_retention = 1h;
    RestartWithProtocol(host, messaging::kProtocolVersion);
  }
  const ItemOperation increment = MakeIncrement("k", 1, GenerateId());
  const Transaction transfer = MakeTransfer(GenerateId());
  EXPECT_EQ(RunOperation(GetHost(0), increment), "1");
  EXPECT_EQ(RunTransaction(GetHost(0), transfer), "-1 1");
  for (const char* key : {"k", "a", "b"}) DeleteKey(GetHost(1), key);
  for (size_t i = 0; i < 3; ++i) {
    Host& new_host = cluster_->AddHost();
    RunFor(10s);
    RemoveNode(new_host, GetHost(i));
    ASSERT_TRUE(cluster_->RunUntil([&] { return GetHost(i).IsRetired(); }));
    EXPECT_EQ(RunOperation(new_host, increment), "1");
    EXPECT_EQ(RunTransaction(new_host, transfer), "-1 1");
    for (const char* key : {"k", "a", "b"}) EXPECT_EQ(GetValue(new_host, key), kAbsent);
  }
}

TEST_P(TransactionScenario, IdsOutsideTheRetentionTimeAreRejected) {
  const Duration retention = BootstrapCluster(3).replication_options.request_retention;
  const ItemOperation increment = MakeIncrement("k", 1, GenerateId());
  EXPECT_EQ(RunOperation(GetHost(0), increment), "1");
  EXPECT_THAT(RunOperation(GetHost(0), MakeIncrement("k", 1, GenerateId(-retention))),
              testing::HasSubstr("ahead of the cluster's time"));
  EXPECT_THAT(RunOperation(GetHost(0), MakeIncrement("k", 1, GenerateId(2 * retention))),
              testing::HasSubstr("REQUEST_EXPIRED"));
  WaitUntilConverged();  // The result rows are deleted.

  // The id looks fresh to every clock, and only the saved floor tells that it is not.
  for (Host& host : cluster_->hosts) host.CrashNode();
  const Duration offset = Duration(ExtractIssueMicros(increment.request.id)) - kInitialWallTime -
                          cluster_->scheduler.GetTime();
  for (Host& host : cluster_->hosts) {
    host.SetClockOffset(offset);
    host.StartNode();
  }
  RunFor(1s);
  EXPECT_THAT(RunOperation(GetHost(1), increment), testing::HasSubstr("REQUEST_EXPIRED"));
  EXPECT_EQ(GetValue(GetHost(2), "k"), "1");
}

TEST_P(TransactionScenario, IdOfAnotherRequestIsRejected) {
  BootstrapCluster(3);
  const std::string id = GenerateId();
  EXPECT_EQ(RunOperation(GetHost(0), MakeIncrement("k", 1, id)), "1");
  EXPECT_THAT(RunOperation(GetHost(1), MakeIncrement("k", 2, id)),
              testing::StartsWith("INVALID_ARGUMENT"));
  EXPECT_EQ(GetValue(GetHost(2), "k"), "1");
}

TEST_P(TransactionScenario, HealthyClusterReturnsNoUnknownOutcome) {
  BootstrapCluster(3);
  std::vector<absl::Status> errors;
  int remaining_count = 900;
  int running_count = 0;
  const std::function<void(size_t)> run_client = [&](size_t client) {
    if (remaining_count-- <= 0) return;
    ++running_count;
    const ItemOperation put{.kind = Kind::kPut, .key = MakeTestKey("k"), .value = "0"};
    GetHost(client % 3)
        .ExecuteOperation(client < 3 ? put : MakeIncrement("k"), {},
                          [&, client](const Result<ItemResult>& result) {
                            if (!result) errors.push_back(GetStatus(result));
                            --running_count;
                            run_client(client);
                          });
  };
  for (size_t client = 0; client < 6; ++client) run_client(client);
  ASSERT_TRUE(cluster_->RunUntil([&] { return running_count == 0; }));
  EXPECT_THAT(errors, testing::IsEmpty());
}

TEST_P(TransactionScenario, ContendingTransfersAllCommit) {
  BootstrapCluster(3);
  std::vector<const std::optional<Result<TransactionResult>>*> results;
  results.reserve(60);
  for (size_t i = 0; i < 60; ++i)
    results.push_back(&StartTransaction(GetHost(i % 3), MakeTransfer()));
  std::set<std::string> outcomes;
  for (const auto* result : results) outcomes.insert(WaitForValues(*result));
  for (int i = 1; i <= 60; ++i)
    EXPECT_THAT(outcomes, testing::Contains(FormatText("{} {}", -i, i)));
}

TEST_P(TransactionScenario, PlainPutsDoNotStarveAConsistentRead) {
  BootstrapCluster(3);
  bool is_stopping = false;
  int running_count = 0;
  const std::function<void(size_t)> put_repeatedly = [&](size_t client) {
    if (is_stopping) return;
    ++running_count;
    GetHost(client % 3)
        .ExecuteOperation(
            {.kind = Kind::kPut, .key = MakeTestKey(client % 2 == 0 ? "a" : "b"), .value = "v"}, {},
            [&, client](const Result<ItemResult>& result) {
              EXPECT_EQ(GetStatus(result), absl::OkStatus());
              --running_count;
              put_repeatedly(client);
            });
  };
  for (size_t client = 0; client < 12; ++client) put_repeatedly(client);
  RunFor(50ms);
  for (size_t i = 0; i < 3; ++i)
    EXPECT_EQ(RunTransaction(GetHost(i), {.operations = {{.key = MakeTestKey("a")},
                                                         {.key = MakeTestKey("b")}}}),
              "v v");
  is_stopping = true;
  ASSERT_TRUE(cluster_->RunUntil([&] { return running_count == 0; }));
}

TEST_P(TransactionScenario, CrashedCoordinatorBlocksNobodyForLong) {
  BootstrapCluster(3, 16, /*is_gc_enabled=*/false);
  const Transaction transfer = MakeTransfer(GenerateId());
  AbandonTransfer(transfer);
  const Time start = cluster_->scheduler.GetTime();
  EXPECT_EQ(GetValue(GetHost(1), "a"), kAbsent);
  EXPECT_LT(cluster_->scheduler.GetTime() - start, 500ms);
  EXPECT_EQ(RunTransaction(GetHost(2), transfer), "-1 1");
  GetHost(0).StartNode();
  RunFor(1s);
  EXPECT_EQ(RunTransaction(GetHost(0), transfer), "-1 1");
}

TEST_P(TransactionScenario, GarbageCollectionEndsAnAbandonedTransaction) {
  BootstrapCluster(3);
  AbandonTransfer(MakeTransfer());
  GetHost(0).StartNode();
  WaitUntilConverged();
  EXPECT_EQ(CountRecords(GetHost(1)) % 2, 0);
}

TEST_P(TransactionScenario, UpgradeCanBeRolledBackUntilItIsFinalized) {
  BootstrapOlderCluster();
  PutNumberedKeys(10);
  RestartWithProtocol(GetHost(0), kRequestIdProtocol);
  RestartWithProtocol(GetHost(1), kRequestIdProtocol);
  EXPECT_THAT(FinalizeUpgrade().ToString(), testing::HasSubstr("runs an older version"));
  EXPECT_THAT(RunTransaction(GetHost(0), MakeTransfer()),
              testing::HasSubstr("gyre upgrade finalize"));
  EXPECT_THAT(RunOperation(GetHost(0), MakeIncrement("k", 1, GenerateId())),
              testing::HasSubstr("gyre upgrade finalize"));
  EXPECT_EQ(RunOperation(GetHost(0), MakeIncrement("k")), "1");
  for (const Host& host : cluster_->hosts)
    EXPECT_LT(host.disk.GetFormatVersion(), storage::kRequestLogFormat);
  RestartWithProtocol(GetHost(1), kRequestIdProtocol - 1);
  ExpectNumberedKeys(GetHost(1), 10);

  RestartWithProtocol(GetHost(1), kRequestIdProtocol);
  RestartWithProtocol(GetHost(2), kRequestIdProtocol);
  // A node that misses the request has not raised its format, so the protocol must not rise.
  const int rule = cluster_->network.AddRule([&](const std::string& to, const pb::Envelope&) {
    return to == GetHost(2).address &&
                   GetHost(0).GetRing()->GetTargetProtocol() >= kRequestIdProtocol
               ? DeliveryAction::kDrop
               : DeliveryAction::kDeliver;
  });
  EXPECT_EQ(FinalizeUpgrade(), absl::OkStatus());
  RunFor(10s);
  cluster_->network.RemoveRule(rule);
  ASSERT_TRUE(cluster_->RunUntil([&] { return GetHost(0).GetRing()->HasRequestLogs(); }));
  EXPECT_EQ(RunTransaction(GetHost(0), MakeTransfer()), "-1 1");

  cluster_->protocol = kRequestIdProtocol - 1;
  cluster_->AddHost();
  RunFor(10s);
  EXPECT_EQ(GetHost(0).GetRing()->GetAllNodeIds().size(), 3);
}

TEST_P(TransactionScenario, UnknownRequestDoesNotDropTheRestOfItsBatch) {
  BootstrapCluster(3);
  const std::string key = MakeTestKey("k");
  std::optional<pb::Envelope> template_envelope;
  std::vector<replication::ReplicaReply::ReplyCode> codes;
  constexpr uint64_t kFirstId = uint64_t{1} << 60;
  cluster_->network.AddRule([&](const std::string& to, const pb::Envelope& envelope) {
    if (to == GetHost(1).address && IsSentBy(GetHost(0), envelope) && envelope.has_requests())
      template_envelope = envelope;
    std::string_view packed = envelope.replies().payload();
    for (replication::ReplicaReply reply; DecodeBatchEntry(packed, reply);) {
      if (reply.id >= kFirstId && reply.id <= kFirstId + 1) codes.push_back(reply.code);
    }
    return DeliveryAction::kDeliver;
  });
  PutValue(GetHost(0), "k", "v", ConsistencyLevel::kAll);
  std::string payload;
  EncodeBatchEntry(
      replication::ReplicaRequest{.opcode = static_cast<Opcode>(100), .key = key, .id = kFirstId},
      payload);
  EncodeBatchEntry(
      replication::ReplicaRequest{.opcode = Opcode::kRead, .key = key, .id = kFirstId + 1},
      payload);
  template_envelope->mutable_requests()->set_payload(payload);
  cluster_->network.Send(GetHost(1).address, messaging::TrafficClass::kData, *template_envelope);
  RunFor(100ms);
  using enum replication::ReplicaReply::ReplyCode;
  EXPECT_THAT(codes, testing::UnorderedElementsAre(kUnsupported, kOk));
}

INSTANTIATE_TEST_SUITE_P(Seed, TransactionScenario, testing::Range<uint64_t>(0, 5));

}  // namespace

}  // namespace gyre::sim
