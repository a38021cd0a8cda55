// How much of a device one process wants, judged from samples of whether it is busy.
#pragma once

#include "base/clock.h"

namespace gpuslice {

/// Under contention every process looks busy, because it waits for the hardware. So there are two
/// measures: saturation, seen at any time, and duty cycle, seen only with the device to itself.
class LoadEstimator {
 public:
  /// Below this duty cycle, jobs do better overlapping than taking turns. On an H100, a job that waits after
  /// each 25 us kernel measures 0.88, and an eager PyTorch server at batch 1 from 0.3 to 0.5.
  static constexpr double kDense = 0.66;
  /// Pauses shorter than this can be part of a job's work, not the end of it.
  static constexpr Duration kShortPause = 1500us;

  /// A sample: busy for `busy` of the last `elapsed`.
  void observe(Time now, Duration elapsed, Duration busy, bool exclusive);
  /// A sample found it busy or waiting, or neither.
  void note_sample(bool hungry) { unbroken_ = hungry ? unbroken_ + 1 : 0; }
  /// It launched work, or was seen busy.
  void note_work(Time now);
  /// A sample found it with nothing to do, and nothing launched since the one before.
  void note_idle() { idle_ = true; }
  /// For the last `elapsed` it was busy or waiting, or neither.
  void note_appetite(Time now, Duration elapsed, bool hungry);
  /// For when a probe cannot be had: takes it to be dense.
  void assume_dense(Time now) { conclude(now, 1); }

  [[nodiscard]] bool active(Time now) const;
  [[nodiscard]] bool pauses(Time now) const;
  [[nodiscard]] Time last_work() const { return last_work_; }
  [[nodiscard]] bool saturated() const { return saturated_; }
  /// It needs a probe: a moment with the device to itself.
  [[nodiscard]] bool unsure() const { return unsure_; }
  [[nodiscard]] double duty_cycle() const { return duty_cycle_; }

 private:
  [[nodiscard]] Duration evidence_needed(double seen) const;
  [[nodiscard]] double recent_pauses(Time now) const;
  void doubt();
  void conclude(Time now, double duty_cycle);

  bool idle_ = true;
  Time last_work_ = kLongAgo;
  Time last_pause_ = kLongAgo;
  double pauses_ = 0;

  double appetite_ = 0;
  bool saturated_ = false;
  /// Its duty cycle was measured while it was saturated, and there has been no lull since.
  bool measured_busy_ = false;
  uint64_t unbroken_ = 0;

  double duty_cycle_ = 1;
  bool unsure_ = true;
  Time concluded_at_ = kLongAgo;
  Duration validity_{};
  Time last_exclusive_ = kLongAgo;
  Duration exclusive_{};
  Duration exclusive_busy_{};
};

}  // namespace gpuslice
