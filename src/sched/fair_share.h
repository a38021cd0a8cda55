// Weights: the turns that processes of one priority take.
#pragma once

#include <span>
#include <utility>

#include "sched/tunables.h"
#include "state/sched_entry.h"

namespace gpuslice::sched {

/// Whether the process has yet to align its virtual time with a rival's, since it started afresh.
bool newcomer(const SchedEntry& process);
/// Whether the process has the turn in order to measure its duty cycle.
bool probing(const SchedEntry& process);

enum class Mode : uint8_t {
  kOverlapping,  ///< nobody of this priority takes turns
  kBystander,    ///< others do, and this process runs beside them
  kTakingTurns,
};

/// One process's view of the others of its priority, at one moment. A slice's virtual time is the device time that
/// it has used, over its weight; the next turn goes to the least.
class FairShare {
 public:
  /// `self` is changed as turns are taken and given up. Below a higher priority, only one process that contends
  /// has work in flight: the higher would wait for each, and their short time slices would be spent on switching.
  FairShare(Time now, SchedEntry& self, std::span<const SchedEntry> others, bool below_higher);

  [[nodiscard]] Mode mode() const { return mode_; }
  /// Whether a slice other than ours is in the table.
  [[nodiscard]] bool has_rivals() const { return senior_rival_ != nullptr; }

  /// What our virtual time should be, so that a slice neither saves up credit nor inherits debt. `steady` means that
  /// it has been asking for turns among these rivals all along.
  [[nodiscard]] double aligned_virtual_time(bool steady) const;

  struct Work {
    /// A thread has something to launch.
    bool wanted = false;
    Duration in_flight{};
    Time launched_at;
  };
  /// The work that it may have in flight.
  Duration bound(const Work& work);
  /// Until the turn is due to be handed on; kForever if nobody waits for it.
  [[nodiscard]] Duration turn_left() const;

 private:
  [[nodiscard]] bool equal(const SchedEntry& other) const;
  [[nodiscard]] bool waits_for_turn(const SchedEntry& other) const;
  [[nodiscard]] double virtual_time_of(uint64_t slice) const;
  [[nodiscard]] bool next_in_line() const;
  Duration turn_bound(const Work& work);
  [[nodiscard]] Duration bystander_bound() const;

  Time now_;
  SchedEntry& self_;
  std::span<const SchedEntry> others_;
  bool below_higher_;
  Mode mode_ = Mode::kOverlapping;
  /// Whoever else has the turn. If two took it at once, the earlier has it.
  const SchedEntry* holder_ = nullptr;
  /// The rival that takes turns and has the least virtual time.
  const SchedEntry* slowest_ = nullptr;
  /// The rival that has been active for longest.
  const SchedEntry* senior_rival_ = nullptr;
  /// That of our slice's most senior process.
  std::pair<Time, uint64_t> seniority_;
  bool others_take_turns_ = false;
};

}  // namespace gpuslice::sched
