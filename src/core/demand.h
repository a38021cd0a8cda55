// How much of a device one process wants, judged from samples of whether it is busy.
#pragma once

#include "core/clock.h"

namespace gpuslice {

/// Under contention every process looks busy, because it waits for the hardware. So there are two
/// measures: saturation, seen at any time, and density, seen only with the device to itself.
class Demand {
 public:
  /// Exclusive use for this long gives a first density.
  static constexpr Duration kTrial = 6ms;
  /// Pauses shorter than this are part of a job's work, not the end of it.
  static constexpr Duration kShortPause = 1500us;

  /// A sample: busy for `busy` of the last `elapsed`.
  void observe(Time now, Duration elapsed, Duration busy, bool exclusive);
  /// It launched work, or was seen busy.
  void note_work(Time now);
  /// A sample found it with nothing to do, and nothing launched since the one before.
  void note_idle() { idle_ = true; }
  /// For the last `elapsed` it was busy or waiting, or neither.
  void note_appetite(Duration elapsed, bool hungry);
  /// For when a trial cannot be had: takes it to be dense.
  void assume_dense(Time now) { conclude(now, 1, true); }

  [[nodiscard]] bool active(Time now) const;
  [[nodiscard]] bool pauses(Time now) const { return now - last_short_pause_ < 1s; }
  [[nodiscard]] Time last_work() const { return last_work_; }
  [[nodiscard]] bool saturated() const { return saturated_; }
  [[nodiscard]] bool unsure(Time now) const { return now >= valid_until_; }
  [[nodiscard]] double density() const { return density_; }

 private:
  void conclude(Time now, double density, bool trial);

  bool idle_ = true;
  Time last_work_ = kLongAgo;
  Time last_short_pause_ = kLongAgo;

  double appetite_ = 0;
  bool saturated_ = false;

  double density_ = 1;
  Time valid_until_ = kLongAgo;
  Duration validity_{};
  Time last_exclusive_ = kLongAgo;
  Duration exclusive_{};
  Duration exclusive_busy_{};
};

}  // namespace gpuslice
