// The slices on a device, as one process sees them at one moment.
#pragma once

#include <array>
#include <span>

#include "state/sched_entry.h"
#include "state/shared_table.h"

namespace gpuslice {

/// How often a process with work rewrites its entry, at least.
constexpr Duration kHeartbeat = 10ms;
/// An entry that has not been rewritten for this long is that of a stopped, dead or idle process.
constexpr Duration kEntryLifetime = 50ms;

/// Whether a slice could all but fill the device alone. Only such slices take turns, or make others wait.
bool contends(const SchedEntry& slice);

/// Whether a process of a higher priority than `priority` wants the device now.
bool outranks(Time now, const SchedEntry& process, Priority priority);

class Peers {
 public:
  void gather(Time now, const SchedEntry& self, std::span<const SchedEntry> others);

  /// The other processes of our own slice, merged; no flags if there are none.
  SchedEntry siblings;
  /// The other slices of our priority, each with its processes merged.
  [[nodiscard]] std::span<const SchedEntry> rivals() const { return {rivals_.data(), rival_count_}; }

  /// A higher slice wants the device now.
  bool outranked = false;
  /// Its work comes with pauses, in which a lower slice's would get in its way.
  bool higher_pauses = false;
  /// Slices that may want the device at any moment.
  bool higher_near = false;
  bool rival_near = false;
  bool lower_near = false;
  /// Processes below the highest priority that wants the device, and that want it too; at least one.
  int floor_sharers = 1;
  /// The duty cycles of the other busy processes that are not below us, as a sum of fractions.
  double others_load = 0;

 private:
  std::array<SchedEntry, SchedEntry::kMost> rivals_;
  size_t rival_count_ = 0;
};

/// A busy process's weight when overlapping use of the device is divided.
double load(const SchedEntry& entry);

/// Adds a process's entry to its slice's.
void merge(SchedEntry& slice, const SchedEntry& process);

}  // namespace gpuslice
