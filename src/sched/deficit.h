#pragma once

#include <algorithm>

#include "sched/tunables.h"

namespace gpuslice::sched {

/// The device time that a process lacks of its minimum, or of the floor. It is negative when the process is ahead.
class Deficit {
 public:
  /// `due` has accrued. Time ahead must be paid back only if it went to work that was launched while outranked.
  void accrue(Duration due, bool outranked) {
    if (!outranked) pays_back_ = false;
    amount_ = std::clamp(amount_ + due, pays_back_ ? -kMaxDeficit : -kMinimumSlack, kMaxDeficit);
    owed_ = amount_ > (owed_ ? Duration{} : kMinimumSlack);
  }
  void note_launch(bool outranked) { pays_back_ = outranked; }
  void note_use(Duration used) { amount_ -= used; }

  [[nodiscard]] Duration amount() const { return amount_; }
  /// It has fallen so far behind that everyone else waits until it has caught up.
  [[nodiscard]] bool owed() const { return owed_; }

 private:
  Duration amount_{};
  bool owed_ = false;
  bool pays_back_ = false;
};

}  // namespace gpuslice::sched
