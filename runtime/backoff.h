#pragma once

#include <algorithm>
#include <chrono>

namespace gyre {

// A delay that starts at `delay_min`, and is multiplied by `factor` up to `delay_max`.
class ExponentialBackoff {
 public:
  using Delay = std::chrono::microseconds;

  constexpr ExponentialBackoff(Delay delay_min, Delay delay_max, int factor = 2)
      : delay_min_(delay_min), delay_max_(delay_max), factor_(factor) {}

  Delay GetDelay() const { return std::min(delay_, delay_max_); }
  void IncreaseDelay() { delay_ = factor_ * GetDelay(); }
  void ResetDelay() { delay_ = delay_min_; }
  // Returns the current delay, and then increases it.
  Delay TakeDelay() {
    const Delay delay = GetDelay();
    IncreaseDelay();
    return delay;
  }

 private:
  Delay delay_min_;
  Delay delay_max_;
  int factor_;
  Delay delay_ = delay_min_;
};

}  // namespace gyre
