#include "src/service/admission/admission_controller.h"

#include <gtest/gtest.h>

#include <deque>

namespace gyre::service {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr AdmissionController::ResourceEstimate kSmallWrite{AdmissionController::kWrite, 2048};

class AdmissionControllerTest : public testing::Test {
 protected:
  bool HasCapacity(AdmissionController::ClientUsage& client,
                   AdmissionController::ResourceEstimate estimate = kSmallWrite,
                   Duration timeout = 5s) {
    return admission_.HasCapacity(client, estimate, now_, now_ + timeout);
  }
  bool TryAdmit(AdmissionController::ClientUsage& client,
                AdmissionController::ResourceEstimate estimate = kSmallWrite,
                Duration timeout = 5s) {
    if (!HasCapacity(client, estimate, timeout)) return false;
    permits_.emplace_back(admission_, client, estimate, now_);
    return true;
  }

  AdmissionController::ClientUsage& AddClient(const std::string& tenant = "") {
    return clients_.emplace_back(admission_, tenant);
  }

  // For 5 s, offers 20,000 operations per second and completes 2,000 per second. Returns the
  // latency of the last completed operation.
  Duration SimulateOverload(Duration timeout) {
    Duration latency{};
    for (const Time end = now_ + 5s; now_ < end; now_ += 500us) {
      for (int i = 0; i < 10; ++i) TryAdmit(heavy_client_, kSmallWrite, timeout);
      EXPECT_FALSE(permits_.empty());
      latency = now_ - permits_.front().GetStartTime();
      permits_.front().RecordSuccess(now_);
      permits_.pop_front();
    }
    return latency;
  }

  MemoryBudget memory_budget_{64 * kMiB};
  AdmissionController admission_{memory_budget_};
  std::deque<AdmissionController::ClientUsage> clients_;
  AdmissionController::ClientUsage& heavy_client_ = AddClient();
  AdmissionController::ClientUsage& light_client_ = AddClient();
  std::deque<AdmissionController::AdmissionPermit> permits_;
  Time now_ = 1h;
};

TEST_F(AdmissionControllerTest, ClientReservesAtMostTheRemainingFreeMemory) {
  const AdmissionController::ResourceEstimate large_write{AdmissionController::kWrite, 2 * kMiB};
  while (TryAdmit(heavy_client_, large_write)) {
  }
  EXPECT_NEAR(admission_.GetReservedBytes(), 32 * kMiB, 2 * kMiB);
  EXPECT_TRUE(HasCapacity(light_client_, large_write));

  for (int i = 0; i < 100; ++i) TryAdmit(AddClient(), large_write);
  EXPECT_LT(admission_.GetReservedBytes(), 64 * kMiB);
  EXPECT_TRUE(HasCapacity(light_client_));
  permits_.clear();
  EXPECT_EQ(admission_.GetFreeBytes(), 64 * kMiB);
}

TEST_F(AdmissionControllerTest, OverloadQueuesFor500MsAndAdmitsOtherClientsAndReads) {
  EXPECT_NEAR(SimulateOverload(5s) / 1ms, 500, 50);
  while (TryAdmit(heavy_client_)) {
  }
  EXPECT_TRUE(HasCapacity(light_client_));
  EXPECT_TRUE(HasCapacity(heavy_client_, {AdmissionController::kRead, 0}));
}

TEST_F(AdmissionControllerTest, SmallClientIsAdmittedWhenTheBudgetIsExhausted) {
  const AdmissionController::MemoryReservation overshoot(admission_, &heavy_client_, 70 * kMiB);
  EXPECT_FALSE(HasCapacity(heavy_client_));
  EXPECT_FALSE(HasCapacity(light_client_, {AdmissionController::kWrite, kMiB}));
  while (TryAdmit(light_client_)) {
  }
  EXPECT_EQ(permits_.size(), 8);
}

TEST_F(AdmissionControllerTest, ManyConnectionsOfOneTenantLeaveMemoryForAnother) {
  AdmissionController::ClientUsage& other_client = AddClient("other");
  for (int i = 0; i < 200; ++i) TryAdmit(AddClient(), {AdmissionController::kWrite, kMiB});
  EXPECT_GT(admission_.GetFreeBytes(), 20 * kMiB);
  EXPECT_TRUE(HasCapacity(other_client, {AdmissionController::kWrite, 4 * kMiB}));
}

TEST_F(AdmissionControllerTest, TenantsGetEqualSharesOfTheQueue) {
  SimulateOverload(5s);
  const size_t queue_length = permits_.size();
  for (int i = 0; i < 98; ++i) ASSERT_TRUE(TryAdmit(AddClient()));
  AdmissionController::ClientUsage& other_client = AddClient("other");
  while (TryAdmit(other_client) || TryAdmit(light_client_)) {
  }
  EXPECT_NEAR(other_client.in_flight_count, queue_length / 2.0, queue_length / 10.0);
  EXPECT_LE(light_client_.in_flight_count, queue_length / 100);
}

TEST_F(AdmissionControllerTest, ShortTimeoutReducesQueueDelay) {
  EXPECT_NEAR(SimulateOverload(400ms) / 1ms, 200, 30);
}

TEST_F(AdmissionControllerTest, StalledOperationsCauseNoRejectionsWhileOthersSucceed) {
  for (int i = 0; i < 5000; ++i, now_ += 1ms) {
    ASSERT_TRUE(TryAdmit(heavy_client_));
    AdmissionController::AdmissionPermit(admission_, heavy_client_, kSmallWrite, now_)
        .RecordSuccess(now_);
  }
  now_ += 1s;
  EXPECT_FALSE(HasCapacity(heavy_client_));
}

}  // namespace
}  // namespace gyre::service
