// The other processes on a device, as one process sees them at one moment.
#pragma once

#include <span>

#include "sched/tunables.h"
#include "state/sched_entry.h"

namespace gpuslice::sched {

/// It is running, and has had work lately.
bool live(Time now, const SchedEntry& process);
/// It may want the device at any moment, if it has not ended.
bool near(Time now, const SchedEntry& process);
/// It could all but fill the device alone, or has yet to show that it could not. So it takes turns, which a concurrent
/// process never does.
bool contends(const SchedEntry& process);
/// A busy process's weight when overlapping use of the device is divided.
double load(const SchedEntry& process);

/// A rival is a process of another slice of our priority, and a sibling is one of our own slice.
struct Peers {
  Peers() = default;
  Peers(Time now, const SchedEntry& self, std::span<const SchedEntry> others);

  bool higher_near = false;
  bool rival_near = false;
  bool lower_near = false;
  /// Among the rivals that are near, and whose work no turns keep apart from ours.
  uint32_t heaviest_rival = 0;

  // The rest is about live processes.
  bool higher_active = false;
  bool higher_busy = false;
  bool higher_contends = false;
  /// One that is not below us nearly always has work, and no turns keep it apart from ours.
  bool always_overlapped = false;
  bool other_priority = false;
  bool other_slice = false;
  bool any_active = false;
  bool any_waiting = false;
  bool any_behind = false;
  bool any_owed = false;
  /// The loads of the busy ones: those of a lower priority, and the others.
  double lower_load = 0;
  double other_load = 0;
  /// Those that run at the same time as we do are in neither.
  double same_context_load = 0;
  int siblings_with_work = 0;
  /// A high slice is near, and the other priority below it has work too.
  bool floor_shared = false;
};

}  // namespace gpuslice::sched
