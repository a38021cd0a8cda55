#pragma once

#include <algorithm>
#include <cstdint>

#include "sched/tunables.h"

namespace gpuslice::sched {

/// Running work may be waiting for the very thread that is held, or for what it would launch. So when
/// work stalls, launches are let through: one, then four times as many each time the stall outlasts
/// our patience again. Work that ends while the thread is held was merely long, and makes us more patient.
class StallWatchdog {
 public:
  /// For a thread that has been held for `held`, while the oldest running work is `stall` old.
  bool lets_through(Duration held, Duration stall) {
    if (stall < last_stall_) {
      if (held > 2 * kHeartbeat) patience_ = std::clamp(2 * last_stall_, patience_, kMostPatience);
      grant_ = 1;
      granted_ = 0;
    }
    last_stall_ = stall;
    if (granted_ == 0 && held >= patience_ && stall >= patience_) {
      granted_ = grant_;
      grant_ = std::min<uint64_t>(4 * grant_, UINT32_MAX);
    }
    if (granted_ == 0) return false;
    --granted_;
    return true;
  }

  /// Whether so many launches are passing that the slice is no longer held to its share.
  [[nodiscard]] bool exhausted() const { return grant_ > 64; }

 private:
  Duration patience_ = kLeastPatience;
  Duration last_stall_{};
  uint64_t grant_ = 1;
  uint64_t granted_ = 0;
};

}  // namespace gpuslice::sched
