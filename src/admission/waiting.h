// A command's own wait for room.
#pragma once

#include "admission/queue.h"
#include "devices/gauge.h"

namespace gpuslice::admission {

/// Room appears with no event, when a process is killed or frees memory. So of those who wait for the same devices, the
/// first that is not stopped polls, and wakes whoever can start. Each of the others sleeps, and now and then checks on
/// the one before it.
class PlaceInQueue {
 public:
  PlaceInQueue(std::string state_dir, const Request& request, const std::string& name, devices::MemoryGauge& gauge);

  /// Returns when it is worth trying again, or at the deadline.
  void wait(Time deadline);
  /// Wakes those whose turn it may be, now that this command's is over.
  void hand_on();

 private:
  [[nodiscard]] bool is_rival(const Waiter& waiter) const;
  /// True if it was woken.
  bool sleep(Duration length, Time deadline);
  void follow(const std::string& path, Duration period, Time deadline);
  void lead(const std::vector<Waiter>& waiters, Duration reading, Time deadline);
  /// The first that can start, of this command and those after it.
  [[nodiscard]] const Waiter* first_to_start(const std::vector<Waiter>& waiters) const;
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
};

}  // namespace gpuslice::admission
