#pragma once

#include <cstdint>

#include "base/clock.h"
#include "base/units.h"

namespace gpuslice {

/// Under a policy, what a process that takes turns tells its user's other slices on a device.
struct PersonEntry {
  static constexpr size_t kMost = 512;

  /// The outermost slice's ID.
  uint64_t slice = 0;
  /// When it last took part in turns.
  Time heartbeat = kLongAgo;
  uint32_t user = 0;
  uint16_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  uint8_t unused = 0;
};

static_assert(sizeof(PersonEntry) == 24);

}  // namespace gpuslice
