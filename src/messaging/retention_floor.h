#pragma once

#include <atomic>
#include <cstdint>

#include "src/messaging/hybrid_logical_clock.h"

namespace gyre::messaging {

// The issue time below which request ids have expired, so that their result rows may be deleted.
// Every message carries it, and it never decreases. Whoever finds a row missing on some replica has
// therefore also received a floor above the row's id, and rejects that id. Thread-safe.
class RetentionFloor {
 public:
  explicit RetentionFloor(uint64_t saved_micros)
      : micros_(saved_micros), saved_micros_(saved_micros) {}

  uint64_t GetMicros() const { return micros_; }
  void RaiseTo(uint64_t micros) { AdvanceAtomic(micros_, micros); }

  // The floor that survives a crash. Only rows below it may be deleted or left out.
  uint64_t GetSavedMicros() const { return saved_micros_; }
  void RecordSave(uint64_t micros) { AdvanceAtomic(saved_micros_, micros); }

 private:
  std::atomic<uint64_t> micros_;
  std::atomic<uint64_t> saved_micros_;
};

}  // namespace gyre::messaging
