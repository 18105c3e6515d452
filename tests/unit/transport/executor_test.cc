#include <gtest/gtest.h>
#include <latch>

#include "src/transport/executor.h"

namespace gyre::transport {
namespace {

TEST(ExecutorTest, SaturatedClassIsBoundedAndDelaysNoOtherClass) {
  std::latch release(1);
  std::latch other_work_done(4);
  Executor executor{WorkClass::kClientRead, WorkClass::kMetadataSync, WorkClass::kBackgroundIo,
                    WorkClass::kPlanning, WorkClass::kDryRun};
  int accepted_count = 0;
  while (accepted_count < 100 &&
         executor.SubmitWork(WorkClass::kDryRun, {}, [&] { release.wait(); }))
    ++accepted_count;
  EXPECT_LE(accepted_count, 17);  // One running, and 16 queued.

  for (const WorkClass work_class : {WorkClass::kClientRead, WorkClass::kMetadataSync,
                                     WorkClass::kBackgroundIo, WorkClass::kPlanning}) {
    EXPECT_TRUE(executor.SubmitWork(work_class, {}, [&] { other_work_done.count_down(); }));
  }
  other_work_done.wait();
  release.count_down();
}

TEST(ExecutorTest, StoppedWorkFreesItsQueueSlot) {
  std::latch started(1);
  std::latch release(1);
  Executor executor{WorkClass::kDryRun};
  ASSERT_TRUE(executor.SubmitWork(WorkClass::kDryRun, {}, [&] {
    started.count_down();
    release.wait();
  }));
  started.wait();
  std::stop_source stop_source;
  while (executor.SubmitWork(WorkClass::kDryRun, stop_source.get_token(), [] {})) {
  }
  stop_source.request_stop();
  EXPECT_TRUE(executor.SubmitWork(WorkClass::kDryRun, {}, [] {}));
  release.count_down();
}

}  // namespace

}  // namespace gyre::transport
