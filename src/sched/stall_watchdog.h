#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"

namespace gpuslice {

/// Running work may be waiting for the very thread that is held, or for what it would launch. So when
/// work stalls, launches are let through: one, then four times as many each time the stall outlasts
/// our patience again. Work that ends while the thread is held was merely long, and makes us more patient.
class StallWatchdog {
 public:
  static constexpr Duration kInitial = 1s;
  static constexpr Duration kMost = 30s;

  /// For a thread that has been held for `held`, while the oldest running work is `stall` old.
  bool lets_through(Duration held, Duration stall) {
    if (stall < last_stall_) {
      if (held > kLongHold) patience_ = std::clamp(2 * last_stall_, patience_, kMost);
      grant_ = 1;
      granted_ = 0;
    }
    last_stall_ = stall;
    if (granted_ == 0 && held >= patience_ && stall >= patience_) {
      granted_ = grant_;
      grant_ = std::min(4 * grant_, kMostGranted);
    }
    if (granted_ == 0) return false;
    --granted_;
    return true;
  }

  /// Whether so many launches are passing that the slice is no longer held to its share.
  [[nodiscard]] bool exhausted() const { return grant_ > 64; }

 private:
  static constexpr Duration kLongHold = 20ms;
  static constexpr uint64_t kMostGranted = uint64_t{1} << 40;

  Duration patience_ = kInitial;
  Duration last_stall_{};
  uint64_t grant_ = 1;
  uint64_t granted_ = 0;
};

}  // namespace gpuslice
