#pragma once

// Runs blocking work from a task, on the executor of its WorkClass.

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/synchronization.h"

namespace gyre {

// Returns the result of `work()`. Waits while the executor's queue is full.
template <typename Work>
auto RunBlocking(Loop& loop, WorkClass work_class, Work work) -> Task<decltype(work())> {
  constexpr Duration kRetryDelay = 10ms;
  std::optional<decltype(work())> result;
  AsyncConditionVariable finished(loop);
  while (!loop.SubmitWork(
      work_class, {}, [&] { result.emplace(work()); }, [&] { finished.NotifyAll(); })) {
    co_await Sleep(loop, kRetryDelay);
  }
  co_await finished.Wait();
  co_return std::move(*result);
}

// Returns the absl::Status or absl::StatusOr of `work(stop_token)`, or RESOURCE_EXHAUSTED if the
// executor's queue is full. If `context` expires first, returns its expiry error: queued work then
// never starts, and running work is asked to stop through the token, and awaited.
template <typename Work>
auto RunBlocking(Loop& loop, WorkClass work_class, RequestContext context, Work work)
    -> Task<decltype(work(std::stop_token()))> {
  if (context.IsExpired(loop.GetTime())) co_return context.MakeExpiryError();
  // Outlives this frame if the work is dropped. Whichever thread sets `is_claimed` first decides
  // whether the work runs.
  struct SharedState {
    explicit SharedState(Loop& loop) : finished(loop) {}
    AsyncEvent finished;
    std::atomic<bool> is_claimed = false;
  };
  const auto state = std::make_shared<SharedState>(loop);
  std::stop_source stop_source;
  std::optional<decltype(work(std::stop_token()))> result;
  const auto run_work = [&, state] {
    if (!state->is_claimed.exchange(true)) result.emplace(work(stop_source.get_token()));
  };
  const auto on_done = [state] { state->finished.Set(); };
  if (!loop.SubmitWork(work_class, stop_source.get_token(), run_work, on_done)) {
    co_return absl::ResourceExhaustedError("too many requests of this kind are queued on the node");
  }
  if (const bool is_finished = co_await state->finished.Wait(context); is_finished) {
    co_return std::move(*result);
  }
  stop_source.request_stop();
  if (state->is_claimed.exchange(true)) co_await state->finished.Wait();
  co_return context.MakeExpiryError();
}

}  // namespace gyre
