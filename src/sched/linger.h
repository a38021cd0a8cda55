#pragma once

#include <cstddef>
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
    if (misses_ >= kLingerMisses && misses_ % kLingerRetry != 0) return false;
    // The program's own stream may share a hardware channel with this one, and then waits until lingering is over.
    // One miss says nothing of that: every burst begins with one.
    if (misses_ > 1) stream_ = (stream_ + 1) % kLingerStreams;
    return true;
  }

  /// Whether a launch that came in time is still due to be running. What was left of the lingering runs beside it,
  /// and would make a test of presence fail.
  [[nodiscard]] bool bridging(Time now) const { return misses_ == 0 && now < due_; }

  /// The spare stream to linger on, and the one that lingered last.
  [[nodiscard]] size_t stream() const { return stream_; }

 private:
  Time due_ = kLongAgo;
  uint64_t misses_ = 0;
  size_t stream_ = 0;
};

}  // namespace gpuslice::sched
