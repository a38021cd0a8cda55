// What `gpuslice check` runs inside each slice that it starts.
#pragma once

#include "measure/route.h"

namespace gpuslice::cli {

/// Plain data: the probe is this same program, and writes it to its standard output.
struct ProbeReport {
  bool found = false;
  /// Devices that should be hidden, and are not.
  uint32_t others = 0;
  std::optional<Uuid> stated;
  Bytes total;
  Bytes allocated;
  bool refused = false;
  /// The shortest and the mean time from one fixed kernel to the next.
  Duration shortest{};
  Duration mean{};
  /// On an HSA device, the part of its compute units that a queue has.
  Fraction units;
};

}  // namespace gpuslice::cli
