#pragma once

#include <boost/intrusive/list.hpp>
#include <utility>

#include "runtime/loop.h"
#include "src/service/admission/admission_controller.h"

namespace gyre::frontend {

// Tracks transfers that hold memory while they wait for a client. Under memory pressure, aborts
// those that have waited for kStallTimeout. Confined to one loop.
class StallMonitor {
 public:
  // Tracks one transfer until it is destroyed. `abort` is called at most once, and must not destroy
  // the transfer.
  class Transfer : public boost::intrusive::list_base_hook<
                       boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
   public:
    Transfer(StallMonitor& monitor, Callback abort)
        : start_time_(monitor.loop_.GetTime()), abort_(std::move(abort)) {
      monitor.transfers_.push_back(*this);
      if (!monitor.timer_.is_linked()) monitor.ScheduleCheck();
    }

   private:
    friend class StallMonitor;
    const Time start_time_;
    Callback abort_;
  };

  StallMonitor(Loop& loop, const service::AdmissionController& admission)
      : loop_(loop), admission_(admission) {}

 private:
  static constexpr Duration kStallTimeout = 2s;

  void ScheduleCheck() {
    loop_.StartTimer(timer_, loop_.GetTime() + kStallTimeout / 8, [this] {
      const Time now = loop_.GetTime();
      while (!transfers_.empty() && admission_.IsUnderMemoryPressure(now) &&
             now - transfers_.front().start_time_ >= kStallTimeout) {
        Transfer& transfer = transfers_.front();
        transfers_.pop_front();
        transfer.abort_();
      }
      if (!transfers_.empty()) ScheduleCheck();
    });
  }

  Loop& loop_;
  const service::AdmissionController& admission_;
  boost::intrusive::list<Transfer, boost::intrusive::constant_time_size<false>>
      transfers_;  // Oldest first.
  Timer timer_;
};

}  // namespace gyre::frontend
