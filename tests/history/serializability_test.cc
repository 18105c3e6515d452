#include <gtest/gtest.h>

#include "tests/history/serializability.h"

namespace gyre::history {
namespace {

using enum HistoryEvent::EventKind;

bool IsSerializable(std::vector<TransactionEvent> events) {
  return !FindSerializabilityViolation(std::move(events), 2);
}

TEST(Serializability, RejectsHalfATransaction) {
  const TransactionEvent write{0, 10, {}, {{0, kPut, 1}, {1, kPut, 2}}};
  EXPECT_TRUE(IsSerializable({write, {1, 2, {}, {{0, kGet, 1}, {1, kGet, 2}}}}));
  EXPECT_TRUE(IsSerializable({write, {1, 2, {}, {{0, kGet}, {1, kGet}}}}));
  EXPECT_FALSE(IsSerializable({write, {1, 2, {}, {{0, kGet, 1}, {1, kGet}}}}));
  EXPECT_FALSE(IsSerializable({write, {1, 2, {}, {{0, kGet, 1}}}, {3, 4, {}, {{1, kGet}}}}));
}

TEST(Serializability, RejectsWriteSkew) {
  const TransactionEvent first{0, 10, {{0, {}}}, {{1, kPut, 1}}};
  TransactionEvent second{0, 10, {{1, {}}}, {{0, kPut, 2}}};
  EXPECT_FALSE(IsSerializable({first, second}));
  second.succeeded = false;
  EXPECT_TRUE(IsSerializable({first, second}));
}

TEST(Serializability, AppliesAnUnknownOutcomeAtMostOnce) {
  const TransactionEvent increment{0, kNever, {}, {{0, kIncrement}}};
  EXPECT_TRUE(IsSerializable({increment, {1, 2, {}, {{0, kGet}}}, {3, 4, {}, {{0, kGet, 1}}}}));
  EXPECT_FALSE(IsSerializable({increment, {1, 2, {}, {{0, kGet, 2}}}}));
}

TEST(Serializability, LetsAnItemExpireOnlyAfterItsTime) {
  const TransactionEvent put{0, 1, {}, {{0, kPut, 1, 5}}};
  EXPECT_FALSE(IsSerializable({put, {2, 3, {}, {{0, kGet}}}}));
  EXPECT_TRUE(IsSerializable({put, {6, 7, {}, {{0, kGet}}}}));
}

}  // namespace

}  // namespace gyre::history
