#pragma once

#include <optional>

#include "guest/nvidia/cuda/driver.h"

namespace gpuslice::guest::nvidia {

/// Tells whether a context is on the device, as opposed to waiting for it. Only the device can stamp a timed event,
/// so on a stream with no work one completes at once in the first case, and at the context's next time slice in the
/// second. The context must be current in each call, and takes the stream with it when it is destroyed.
class Presence {
 public:
  Presence();

  /// Whether it is there now and after `span`. Nothing if the answer could be wrong.
  std::optional<bool> holds_for(Duration span, size_t busy_streams);

 private:
  bool passes();

  /// The hardware channels that the driver deals out to streams as they become busy.
  size_t channels_ = 8;
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
};

}  // namespace gpuslice::guest::nvidia
