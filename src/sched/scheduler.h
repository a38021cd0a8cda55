// Weights and priorities: whether one process may launch work on a device now, and how much.
#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "sched/load_estimator.h"
#include "sched/peers.h"
#include "state/sched_entry.h"

namespace gpuslice {

/// A pure state machine: every process runs its own on the others' entries, and there is no arbiter.
/// docs/sharing.md gives the rules.
class Scheduler {
 public:
  /// How far a slice may run ahead of a rival of no greater weight; a turn is about twice this.
  static constexpr Duration kLead = 30ms;
  /// A turn is handed on with this much work still in flight, so that the next slice's host has a start.
  static constexpr Duration kHandover = 2500us;
  /// Work in flight: where turns may come to be needed; in a turn; while ahead of a rival that has paused;
  /// and below a higher priority.
  static constexpr Duration kLooseInFlight = 200ms;
  static constexpr Duration kInFlight = 8ms;
  static constexpr Duration kBorrowedInFlight = 1ms;
  static constexpr Duration kOutrankedInFlight = 200us;
  static constexpr Duration kBrakedInFlight = 6ms;
  /// What outranked slices keep between them.
  static constexpr double kFloor = 0.05;
  /// Whatever the others say, a launch waits for them no longer than this.
  static constexpr Duration kMaxWait = 5s;

  struct Inputs {
    uint32_t weight = kDefaultWeight;
    Priority priority = Priority::kNormal;
    /// A thread has something to launch.
    bool wants = false;
    /// How long it could run before it went over its cap.
    Duration cap_room = kForever;
    bool over_cap = false;
    /// Our entry was overwritten, so the others may not have seen us.
    bool table_damaged = false;
  };

  struct Plan {
    /// A queue may take a launch while it has less than this in flight. Zero holds all work.
    Duration max_in_flight = kForever;
    /// If greater, what a queue may have in flight instead, provided that a brake can stop it.
    Duration braked_max_in_flight{};
    /// Every launch must be reported, even if none is held.
    bool tracked = false;
    /// Tracked only in case turns come to be needed: brief work need not be reported, and samples are estimates.
    bool lenient = false;
    /// How long launches may rely on this plan.
    Duration valid_for{};
    /// When a thread that is held should look again, if nobody wakes it.
    Duration retry_after{};
    Duration sample_period{};

    /// Whether shares rest on the samples.
    [[nodiscard]] bool strict() const { return tracked && !lenient; }
  };

  /// `virtual_time` is shared by the slice's processes on this device.
  Scheduler(uint64_t slice, std::atomic<double>& virtual_time) : virtual_time_(virtual_time) { entry_.slice = slice; }

  struct Sample {
    Duration elapsed{};
    /// For how much of that the process had unfinished work.
    Duration busy_for{};
    bool busy = false;
    bool launched = false;
    /// The work thought to be in flight.
    Duration backlog{};
  };
  /// Returns the device time to charge: less than `busy_for` when others were busy too.
  Duration observe(Time now, const Sample& sample);

  Plan decide(Time now, std::span<const SchedEntry> others, const Inputs& inputs);

  /// Work expected to take `cost` was let through.
  void launched(Time now, Duration cost);

  [[nodiscard]] const SchedEntry& entry() const { return entry_; }
  [[nodiscard]] bool outranked() const { return peers_.outranked; }
  /// The part of the device's time that this process gets while it is busy.
  [[nodiscard]] double share() const { return load(entry_) / (load(entry_) + peers_.others_load); }
  /// Whether others should look again, now that the entry is no longer as `before`.
  [[nodiscard]] bool concerns_others(const SchedEntry& before) const;

 private:
  void refresh_entry(Time now, const Inputs& inputs);
  [[nodiscard]] SchedEntry own_slice() const;
  void align_virtual_time(Time now, bool contest);
  [[nodiscard]] Duration budget(bool against_waiting_only) const;
  [[nodiscard]] bool next_in_line() const;
  [[nodiscard]] const SchedEntry* rival_with_turn() const;
  Duration contender_max_in_flight(Time now, const Inputs& inputs);
  [[nodiscard]] Duration bystander_max_in_flight(Time now) const;
  Duration floor_max_in_flight(Time now, bool wants);
  [[nodiscard]] Duration sample_period(Time now, const Plan& plan) const;

  std::atomic<double>& virtual_time_;
  SchedEntry entry_;
  LoadEstimator load_;
  Peers peers_;
  Duration backlog_{};
  bool unhindered_ = true;
  bool returning_ = true;
  Time had_rivals_at_ = kLongAgo;
  Time exclusive_since_ = kLongAgo;
  Time burst_since_ = kLongAgo;
  std::optional<Time> waiting_since_;
  /// While outranked: when the floor next lets work through, and how much it still lets through.
  std::optional<Time> floor_at_;
  Duration floor_left_{};
};

}  // namespace gpuslice
