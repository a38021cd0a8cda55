// A command's own wait for room.
#pragma once

#include "admission/queue.h"
#include "devices/gauge.h"

namespace gpuslice::admission {

/// For when a slice has ended. The first in a queue may not know that it is, if many before it were killed or stopped.
void wake_first_waiters(const std::string& state_dir);

/// Room can appear with no event, as when a process frees memory. So of those who wait for the same devices, the first
/// that is not stopped polls, and wakes whoever can start. Each of the others sleeps, and now and then checks on the
/// one before it.
class PlaceInQueue {
 public:
  PlaceInQueue(std::string state_dir, const Request& request, const std::string& name, devices::MemoryGauge& gauge);

  /// Returns when it is worth trying again, or at the deadline.
  void wait(Time deadline);
  /// Wakes those whose turn it may be, now that this command's is over.
  void hand_on();

 private:
  /// True if it was woken.
  bool sleep(Duration length, Time deadline);
  void follow(const std::string& path, Duration period, Time deadline);
  void lead(const std::vector<Waiter>& waiters, Duration reading, Time deadline);
  /// The first that can start, of this command and those after it, beside the slices of `dirs`.
  [[nodiscard]] const Waiter* first_to_start(std::span<const Waiter> waiters, std::span<const SliceDir> dirs) const;
  void wake_followers(const std::vector<Waiter>& waiters) const;
  std::span<const std::byte> contents(Time due);

  const std::string state_dir_;
  const Request& request_;
  devices::MemoryGauge& gauge_;
  WaiterHead head_;
  std::vector<std::byte> contents_;
  Posting posting_;
  Mapping wake_futex_;
  bool leads_ = false;
  /// It lasts from one try to the next, so that tries neither hasten a poll nor put it off.
  Time next_poll_ = Clock::now();
};

}  // namespace gpuslice::admission
