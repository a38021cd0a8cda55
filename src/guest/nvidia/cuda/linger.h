#pragma once

#include <array>

#include "guest/nvidia/cuda/driver.h"
#include "sched/linger.h"

namespace gpuslice::guest::nvidia {

/// Keeps a context on the device for a moment after its work, with memory barriers on a spare stream. Unlike a
/// kernel, they need no module, memory or multiprocessor. The context must be current in each call, and takes the
/// streams with it when it is destroyed.
class Linger {
 public:
  Linger();

  /// A launch of `cost` has just gone onto `stream`, which is not being captured.
  void after(CUstream stream, Duration cost);
  [[nodiscard]] bool bridging() const { return predictor_.bridging(Clock::now()); }

 private:
  /// The most that one call takes. On an H200 they last 140 us, and cost the host 9 us.
  static constexpr unsigned kBarriers = 255;
  /// With one, a Python decoder comes too late for one token in twenty. A third gains nothing that shows.
  static constexpr int kBatches = 2;

  sched::LingerPredictor predictor_;
  std::array<CUstream, sched::kLingerStreams> spares_{};
  CUevent launch_ended_ = nullptr;
  std::array<CUstreamBatchMemOpParams, kBarriers> barriers_{};
};

}  // namespace gpuslice::guest::nvidia
