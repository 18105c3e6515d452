// The client's retries with request ids, and its read-modify-write helper.

#include <gmock/gmock.h>

#include "src/api/request_id.h"
#include "tests/unit/client/fake_node.h"

namespace gyre::client {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;

TEST(ClientRequestIds, RetriesAnUnknownOutcomeWithTheSameId) {
  for (const FakeAction failure : {FakeAction::kFailWithUnknownOutcome, FakeAction::kBreakStream}) {
    FakeNode node([failure](int index) { return index == 0 ? failure : FakeAction::kApply; });
    node.SetProtocol(kRequestIdProtocol);
    const auto client = MakeClient({&node});
    for (int i = 0; i < 2; ++i) EXPECT_EQ(client->Increment("key").status(), absl::OkStatus());
    const std::vector<std::string> ids = node.GetRequestIds();
    ASSERT_EQ(ids.size(), 3U);
    EXPECT_EQ(ValidateRequestId(ids[0]), absl::OkStatus());
    EXPECT_EQ(ids[1], ids[0]);
    EXPECT_NE(ids[2], ids[0]);
  }
}

TEST(ClientRequestIds, OutcomeStaysUnknownIfTheRetriesAreRejected) {
  FakeNode node([](int index) {
    return index == 0 ? FakeAction::kFailWithUnknownOutcome : FakeAction::kReject;
  });
  node.SetProtocol(kRequestIdProtocol);
  EXPECT_TRUE(
      IsOutcomeUnknown(MakeClient({&node}, {.retry_for = 100ms})->Increment("key").status()));
}

TEST(ClientRequestIds, RetriedFailedConditionReturnsTheCurrentValue) {
  FakeNode node(
      [](int index) { return index == 0 ? FakeAction::kBreakStream : FakeAction::kApply; });
  node.SetProtocol(kRequestIdProtocol);
  EXPECT_EQ(MakeClient({&node})->Put("key", "new", {.if_absent = true}).value().current.value,
            "large");
}

TEST(ClientRequestIds, SendsNoIdToANodeThatWouldIgnoreIt) {
  FakeNode node(FakeAction::kFailWithUnknownOutcome);
  const auto client = MakeClient({&node});
  EXPECT_TRUE(IsOutcomeUnknown(client->Increment("key").status()));
  EXPECT_TRUE(
      IsFailedPrecondition(client->Increment("key", 1, {.request_id = MakeRequestId()}).status()));
  EXPECT_THAT(node.GetRequestIds(), ElementsAre(""));
}

TEST(ClientReadModifyWrite, RepeatsWithTheNewStateAfterAConflict) {
  FakeNode node([](int index) { return index == 1 ? FakeAction::kReject : FakeAction::kApply; });
  node.SetProtocol(kRequestIdProtocol);
  const auto modify = [](const std::vector<GetResult>& items, Batch& operations) {
    operations.Put("a", "after " + items[0].value + items[1].value);
    return absl::OkStatus();
  };
  EXPECT_TRUE(MakeClient({&node})->ReadModifyWrite({"a", "b"}, modify).value().succeeded);
  EXPECT_THAT(node.GetAppliedValues(), ElementsAre("other", "after 11"));
}

TEST(ClientReadModifyWrite, StopsOnAnErrorOrAtTheTimeout) {
  FakeNode node(FakeAction::kReject);
  node.SetProtocol(kRequestIdProtocol);
  const auto client = MakeClient({&node});
  for (const absl::Status& status : {absl::OkStatus(), absl::NotFoundError("no account")}) {
    const auto modify = [&](const std::vector<GetResult>& /*items*/, Batch& operations) {
      operations.Put("a", "new");
      return status;
    };
    EXPECT_EQ(client->ReadModifyWrite({"a"}, modify, 20ms).status().code(),
              status.ok() ? absl::StatusCode::kAborted : status.code());
  }
  EXPECT_THAT(node.GetAppliedValues(), Each("other"));
}

}  // namespace

}  // namespace gyre::client
