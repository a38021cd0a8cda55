#pragma once

#include <cstdint>

#include "sched/tunables.h"

namespace gpuslice::sched {

/// A context that runs dry loses the device, and its next launch waits for two switches and a time slice. One that
/// lingers keeps it for a moment. That pays only if the program comes back within the moment.
class LingerPredictor {
 public:
  /// For a launch of `cost`. `bridged` says that it came while the context was still lingering.
  bool should_linger(Time now, Duration cost, bool bridged) {
    // Where time slices are ignored, lingering only moves the wait into the middle of a launch, where it costs more.
    const bool interrupted = now > due_ + kLongInterruption;
    due_ = now + cost;
    misses_ = !bridged ? misses_ + 1 : interrupted ? kLingerMisses : 0;
    return misses_ < kLingerMisses || misses_ % kLingerRetry == 0;
  }

 private:
  Time due_ = kLongAgo;
  uint64_t misses_ = 0;
};

}  // namespace gpuslice::sched
