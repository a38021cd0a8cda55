#pragma once

#include <vector>

#include "state/ledger.h"
#include "state/registry.h"

namespace gpuslice {

/// What a slice uses of one device.
struct DeviceUse {
  Bytes memory;
  /// The part of the device's time, recently.
  double compute = 0;
  /// Sampled sparsely, because nothing is holding the slice.
  bool estimated = true;
  Duration device_time{};
  Duration held{};
  SwapUse swap;
  Duration moving{};
  uint64_t refusals = 0;
  std::vector<ProcessUse> processes;

  [[nodiscard]] Bytes resident() const { return memory - swap.swapped; }
};

/// In the order of the slice's devices. All zeros, after a notice, if its ledger cannot be read.
std::vector<DeviceUse> read_use(const LiveSlice& slice);

}  // namespace gpuslice
