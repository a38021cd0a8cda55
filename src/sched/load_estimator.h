// How much of a device one process wants, judged from samples of whether it is busy.
#pragma once

#include "sched/tunables.h"

namespace gpuslice::sched {

/// Under contention every process looks busy, because it waits for the hardware. So there are two
/// measures: saturation, seen at any time, and the duty cycle, seen only with the device to itself.
class LoadEstimator {
 public:
  /// With the device to itself, it was busy for `busy` of the last `elapsed`.
  void note_exclusive(Time now, Duration elapsed, Duration busy);
  /// For the last `elapsed` it had work, running or held, or it had none.
  void note_demand(Time now, Duration elapsed, bool has_work);
  /// The same, as one sample found it.
  void note_sample(bool has_work) { unbroken_ = has_work ? unbroken_ + 1 : 0; }
  /// For when a probe cannot be had.
  void assume_dense(Time now) { conclude(now, 1); }

  [[nodiscard]] bool saturated() const { return saturated_; }
  /// It needs a probe: a moment with the device to itself.
  [[nodiscard]] bool unsure() const { return unsure_; }
  [[nodiscard]] double duty_cycle() const { return duty_cycle_; }

 private:
  void doubt();
  void conclude(Time now, double duty_cycle);

  double demand_ = 0;
  bool saturated_ = false;
  uint64_t unbroken_ = 0;

  double duty_cycle_ = 1;
  bool unsure_ = true;
  /// The duty cycle was measured while it was saturated, and there has been no lull since.
  bool measured_saturated_ = false;
  /// Only one measurement says that it is light.
  bool newly_light_ = false;
  Time concluded_at_ = kLongAgo;
  Duration exclusive_{};
  Duration exclusive_busy_{};
};

}  // namespace gpuslice::sched
