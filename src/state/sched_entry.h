#pragma once

#include <cstdint>

#include "base/clock.h"
#include "base/units.h"

namespace gpuslice {

/// What one process tells the others on a device about itself.
struct SchedEntry {
  static constexpr size_t kMost = 512;

  enum Flag : uint8_t {
    kBusy = 1,       ///< has unfinished work on the device
    kActive = 2,     ///< busy, or in a short pause
    kWaiting = 4,    ///< has work that only another slice holds back
    kSaturated = 8,  ///< nearly always has work
    kUnsure = 16,    ///< `duty_cycle` is out of date
    kTurn = 32,      ///< has the turn, since `turn_since`
    kBehind = 64,    ///< is behind its minimum
    kOwed = 128,     ///< so far behind that everyone else is to wait
  };

  /// The upper half of `slice` for one user's concurrent slices, which are one context to the device. The lower is the
  /// user's ID.
  static constexpr uint64_t kConcurrent = 0x4d50532d'00000000;

  /// The outermost slice's ID.
  uint64_t slice = 0;
  Time heartbeat = kLongAgo;
  Time last_active = kLongAgo;
  Time active_since = kLongAgo;
  Time turn_since = kLongAgo;
  double virtual_time = 0;
  uint32_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  uint8_t flags = 0;
  /// Percent of the time that it keeps the device busy when it has the device to itself.
  uint16_t duty_cycle = 100;

  [[nodiscard]] bool is(uint8_t any_of) const { return (flags & any_of) != 0; }
  [[nodiscard]] bool concurrent() const { return slice >> 32U == kConcurrent >> 32U; }
  [[nodiscard]] bool has_work() const { return is(kBusy | kWaiting); }
  void set(Flag flag, bool on) { flags = static_cast<uint8_t>(on ? flags | flag : flags & ~flag); }
};

static_assert(sizeof(SchedEntry) == 56);

}  // namespace gpuslice
