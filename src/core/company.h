// The slices on a device, as one process sees them at one moment.
#pragma once

#include <array>
#include <span>

#include "core/board.h"
#include "core/seat.h"

namespace gpuslice {

/// How often a process with work rewrites its seat, at least.
constexpr Duration kHeartbeat = 10ms;
/// A seat that has not been rewritten for this long is that of a stopped, dead or idle process.
constexpr Duration kSeatLifetime = 50ms;

/// Whether a slice could all but fill the device alone. Only such slices take turns, or make others wait.
bool contends(const Seat& slice);

/// Whether a process of a higher priority than `priority` wants the device now.
bool outranks(Time now, const Seat& process, Priority priority);

class Company {
 public:
  void gather(Time now, const Seat& self, std::span<const Seat> others);

  /// The other processes of our own slice, merged; no flags if there are none.
  Seat siblings;
  /// The other slices of our priority, each with its processes merged.
  [[nodiscard]] std::span<const Seat> rivals() const { return {rivals_.data(), rival_count_}; }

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
  /// The densities of the other busy processes that are not below us, as a sum of fractions.
  double others_load = 0;

 private:
  std::array<Seat, Seat::kMost> rivals_;
  size_t rival_count_ = 0;
};

/// A busy process's weight when overlapping use of the device is divided.
double load(const Seat& seat);

/// Adds a process's seat to its slice's.
void merge(Seat& slice, const Seat& process);

}  // namespace gpuslice
