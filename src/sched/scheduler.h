// Caps, priorities, minimums and weights: whether one process may launch work on a device now, and how much.
#pragma once

#include <atomic>
#include <cmath>
#include <optional>
#include <span>
#include <string_view>

#include "sched/deficit.h"
#include "sched/fair_share.h"
#include "sched/load_estimator.h"
#include "sched/peers.h"

namespace gpuslice::sched {

/// A queue may take a launch while it has less than `in_flight` of work. Zero holds all work.
struct Bound {
  Duration in_flight = kForever;
  /// As traces name it.
  std::string_view reason;

  [[nodiscard]] bool holds() const { return in_flight == Duration{}; }
};

/// Which launches must ask the scheduler, and be counted as work in flight.
enum class Counting : uint8_t { kNone, kLongLaunches, kAll };

struct Plan {
  Bound bound;
  Counting counting = Counting::kNone;
  /// The hardware time slice that the process's contexts should have.
  Duration time_slice{};
  /// After a long launch, its context may stay on the device for the next; see sched/linger.h.
  bool may_linger = false;
  Duration sample_period{};
  /// Shares rest on the samples. Otherwise they only feed an estimate, and may be sparser.
  bool exact = false;
  /// Samples should say whether the process is on the device, and stays there for this long.
  std::optional<Duration> presence_for;
};

struct Inputs {
  uint32_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  double minimum = 0;
  /// A thread has something to launch.
  bool wants = false;
  /// How long it could run before it went over its cap; kForever with none.
  Duration cap_room = kForever;
  /// It is over its cap until then.
  Time paid_until = kLongAgo;
  /// What the driver gave its contexts; zero if the device has no time slice that can be set.
  Duration usual_time_slice{};
  /// In place of `weight`, where shares between people apply; see sched/people.h.
  std::optional<double> among_people;
};

struct Sample {
  Duration elapsed{};
  /// For how much of that the process had unfinished work.
  Duration busy_for{};
  bool busy = false;
  bool launched = false;
  Duration in_flight{};
  /// The answer to Plan::presence_for, if the API has one.
  std::optional<bool> present;
  /// Before `elapsed`, it had work for this long while it could not be sampled.
  Duration unobserved{};
};

/// A pure state machine: every process runs its own on the others' entries, and there is no arbiter.
/// docs/sharing.md gives the rules.
class Scheduler {
 public:
  /// `virtual_time` is shared by the slice's processes on this device.
  Scheduler(uint64_t slice, std::atomic<double>& virtual_time) : virtual_time_(virtual_time) { entry_.slice = slice; }

  /// Returns the device time to charge.
  Duration observe(Time now, const Sample& sample);
  const Plan& decide(Time now, std::span<const SchedEntry> others, const Inputs& inputs);
  void launched(Time now);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// Whether a launch may rely on the plan. The monitor decides at each sample, so launching threads seldom have to.
  [[nodiscard]] bool plan_holds_at(Time now) const {
    return entry_.is(SchedEntry::kActive) && now - entry_.heartbeat < 2 * plan_.sample_period;
  }
  [[nodiscard]] const SchedEntry& entry() const { return entry_; }
  /// Whether another process has work on the device, or has just had.
  [[nodiscard]] bool overlapped() const { return peers_.any_active; }
  /// The part of the device's time that this process has been getting while it is busy.
  [[nodiscard]] double share() const { return share_; }

  /// Whether the entry should be written, if it was last written as `published`; and whether held processes should
  /// then look again at once.
  [[nodiscard]] bool should_publish(const SchedEntry& published) const;
  [[nodiscard]] bool should_wake(const SchedEntry& published) const;

 private:
  Duration charge(const Sample& sample);
  void refresh_entry(Time now, Duration elapsed);
  void accrue_minimum(Duration elapsed);
  [[nodiscard]] bool outranked() const;
  Bound cap_bound(Time now);
  [[nodiscard]] Bound priority_bound() const;
  [[nodiscard]] Bound minimum_bound() const;
  Bound fair_share_bound(Time now, FairShare& fair_share);
  [[nodiscard]] Duration time_slice() const;
  void plan_samples(const FairShare& fair_share);

  std::atomic<double>& virtual_time_;
  SchedEntry entry_;
  Inputs inputs_;
  Peers peers_;
  Plan plan_;
  LoadEstimator load_;
  Deficit deficit_;

  /// As it was given, and as it counts. The entry has the latter, rounded.
  uint32_t given_weight_ = kDefaultWeight;
  double weight_ = kDefaultWeight;
  Duration in_flight_{};
  double share_ = 1;
  /// How often samples find it present when it is. It must be seen once before it is trusted.
  double trust_ = std::nextafter(kLeastTrust, 0.0);
  /// The length of the last sample, if it found the process absent with no neighbour at work.
  Duration missed_alone_{};
  /// The last sample found nothing to do, and nothing has been launched since.
  bool idle_ = true;
  /// It has a time slice, and samples cannot tell whether it is on the device.
  bool blind_ = false;
  bool had_rivals_ = false;
  bool waits_for_turn_ = false;
  Time worked_at_ = kLongAgo;
  Time launched_at_ = kLongAgo;
  std::optional<Time> exclusive_since_;
  std::optional<Time> waiting_since_;
  /// Set while it rests to pay for time over its cap.
  std::optional<Time> resume_at_;
};

}  // namespace gpuslice::sched
