#include <gtest/gtest.h>
#include <array>
#include <list>
#include <random>

#include "runtime/backoff.h"
#include "runtime/blocking.h"
#include "runtime/format.h"
#include "runtime/keyed_queue.h"
#include "runtime/text.h"
#include "tests/simulation/scheduler.h"

namespace gyre {
namespace {

class AsyncTest : public testing::Test {
 protected:
  // Runs `task` until it first waits, and stores its result in `result`.
  template <typename T>
  void StartTask(Task<T> task, std::optional<T>& result) {
    tasks_.Spawn([](Task<T> task, std::optional<T>& result) -> Task<> { result = co_await task; }(
                                                                std::move(task), result));
  }
  Task<absl::Status> SleepAndCount(Duration duration) {
    ++start_count_;
    co_await Sleep(loop_, duration);
    co_return absl::OkStatus();
  }

  sim::Scheduler scheduler_{1};
  sim::SimLoop loop_{scheduler_};
  std::stop_source cancellation_;
  int start_count_ = 0;
  TaskScope tasks_;
};

TEST_F(AsyncTest, CancelledOrDestroyedTimerDoesNotRun) {
  std::string log;
  Timer first, cancelled, last;
  loop_.StartTimer(last, loop_.GetTime() + 2s, [&] { log += "last"; });
  loop_.StartTimer(cancelled, loop_.GetTime() + 1s, [&] { log += "cancelled"; });
  loop_.StartTimer(first, loop_.GetTime() + 1s, [&] { log += "first,"; });
  {
    Timer destroyed;
    loop_.StartTimer(destroyed, loop_.GetTime(), [&] { log += "destroyed"; });
  }
  cancelled.Cancel();
  scheduler_.RunFor(1s);
  EXPECT_EQ(log, "first,");
  scheduler_.RunFor(1s);
  EXPECT_EQ(log, "first,last");
}

TEST_F(AsyncTest, SemaphoreSkipsWaitersThatExpire) {
  AsyncSemaphore semaphore(loop_, 1);
  std::optional<absl::Status> holder, timed_out, cancelled, last;
  StartTask(semaphore.RunWithPermit(SleepAndCount(10s)), holder);
  StartTask(semaphore.RunWithPermit(SleepAndCount(0s), {loop_.GetTime() + 1s}), timed_out);
  StartTask(semaphore.RunWithPermit(SleepAndCount(0s), {.cancellation = &cancellation_}),
            cancelled);
  StartTask(semaphore.RunWithPermit(SleepAndCount(0s)), last);
  cancellation_.request_stop();
  scheduler_.RunFor(2s);
  EXPECT_TRUE(absl::IsDeadlineExceeded(timed_out.value()));
  EXPECT_TRUE(absl::IsCancelled(cancelled.value()));
  EXPECT_FALSE(last);
  scheduler_.RunFor(10s);
  EXPECT_EQ(last, absl::OkStatus());
  EXPECT_EQ(start_count_, 2);
}

TEST_F(AsyncTest, CancelledBlockingWorkNeverStarts) {
  loop_.SetBlockingDelayMax(1h);
  const auto work = [&](const std::stop_token&) {
    ++start_count_;
    return absl::OkStatus();
  };
  std::optional<absl::Status> cancelled, completed;
  StartTask(RunBlocking(loop_, WorkClass::kDryRun, {.cancellation = &cancellation_}, work),
            cancelled);
  StartTask(RunBlocking(loop_, WorkClass::kDryRun, {}, work), completed);
  cancellation_.request_stop();
  scheduler_.RunFor(1us);
  EXPECT_TRUE(absl::IsCancelled(cancelled.value()));
  scheduler_.RunFor(2h);
  EXPECT_EQ(completed, absl::OkStatus());
  EXPECT_EQ(start_count_, 1);
}

TEST(TaskTest, LoopOverTasksThatNeverSuspendUsesConstantStack) {
  const auto get_one = []() -> Task<int> { co_return 1; };
  int sum = 0;
  const auto add_ones = [&]() -> Task<> {
    for (int i = 0; i < 1'000'000; ++i) sum += co_await get_one();
  };
  TaskScope().Spawn(add_ones());
  EXPECT_EQ(sum, 1'000'000);
}

TEST(KeyedQueueTest, MatchesAListUnderRandomRemovals) {
  struct Entry : KeyedQueueHook<Entry> {};
  KeyedQueue<Entry> queue;
  std::array<std::list<Entry>, 3> expected;
  std::mt19937 random(1);
  for (int step = 0; step < 2000; ++step) {
    const size_t key = random() % expected.size();
    std::list<Entry>& entries = expected[key];
    if (entries.empty() || random() % 2 == 0) {
      queue.PushBack(key, entries.emplace_back());
    } else {
      const auto removed = std::next(entries.begin(), random() % entries.size());
      queue.Remove(*removed);
      entries.erase(removed);
    }
    ASSERT_EQ(queue.IsEmpty(key), entries.empty());
    const Entry* previous = nullptr;
    for (const Entry& entry : entries) {
      ASSERT_EQ(entry.previous, previous);
      ASSERT_TRUE(previous == nullptr || previous->next == &entry);
      previous = &entry;
    }
    ASSERT_TRUE(previous == nullptr || previous->next == nullptr);
  }
}

TEST(ExponentialBackoffTest, MultipliesByItsFactor) {
  ExponentialBackoff backoff(20ms, 500ms, /*factor=*/4);
  for (const Duration expected : {20ms, 80ms, 320ms, 500ms})
    EXPECT_EQ(backoff.TakeDelay(), expected);
}

TEST(ExponentialBackoffTest, DoublesUpToTheMaximumAndResets) {
  ExponentialBackoff backoff(2s, 5s);
  for (const Duration expected : {2s, 4s, 5s, 5s}) EXPECT_EQ(backoff.TakeDelay(), expected);
  backoff.ResetDelay();
  EXPECT_EQ(backoff.GetDelay(), 2s);
}

TEST(FormatTest, NumbersHaveNoExponentInTheUsualRange) {
  EXPECT_EQ(FormatNumber(100000), "100000");
  EXPECT_EQ(FormatNumber(0.0001), "0.0001");
  EXPECT_EQ(FormatNumber(1e300), "1e+300");
}

TEST(FormatTest, TruncationCountsCombiningMarks) {
  EXPECT_EQ(TruncateText("e\u0301\u0301\u0301", 2), "e\u0301");
  EXPECT_EQ(TruncateText("\xff\xff", 1), "\xff");
}

}  // namespace

}  // namespace gyre
