#include "sched/scheduler.h"

#include <algorithm>
#include <tuple>

namespace gpuslice {
namespace {

/// After this long without work a slice starts afresh, with neither credit nor debt.
constexpr Duration kAbsence = 1s;
constexpr Duration kSeparation = 250ms;
constexpr Duration kSettling = 10ms;
/// With this many rivals, a round of full turns would take half a second.
constexpr size_t kCrowd = 7;
/// Work that outlasts its turn by this much shares the device with the next turn.
constexpr Duration kMaxOverrun = 60ms;
/// A probe that has not had the device to itself by then is given up.
constexpr Duration kMaxProbe = 60ms;
/// The work that the floor lets through at a time.
constexpr Duration kFloorBurst = 250us;

/// By then the hardware has switched to a higher slice, and work that is queued waits for its burst to end.
constexpr Duration kSwitchTime = 500us;

constexpr Duration kBrakedPeriod = 3ms;
constexpr Duration kRelaxedPeriod = 2ms;
constexpr Duration kTrackedPeriod = 1ms;
constexpr Duration kFinePeriod = 60us;

double nanoseconds(Duration duration) { return static_cast<double>(duration.count()); }

}  // namespace

Duration Scheduler::observe(Time now, const Sample& sample) {
  const bool alone = !peers_.rival_near && !peers_.higher_near && !peers_.lower_near;
  const bool exclusive = peers_.others_load == 0 && unhindered_ && (entry_.is(SchedEntry::kTurn) || alone);
  // A sample that began before the device was ours alone would count the wait for it as work.
  if (!exclusive) exclusive_since_ = now;
  load_.observe(now, sample.elapsed, sample.busy_for, exclusive && now - sample.elapsed >= exclusive_since_);
  load_.note_sample(sample.busy || entry_.is(SchedEntry::kWaiting));
  if (sample.busy || sample.launched) {
    load_.note_work(now);
  } else {
    load_.note_idle();
  }
  entry_.set(SchedEntry::kBusy, sample.busy);
  backlog_ = sample.backlog;

  const Duration used = scale(sample.busy_for, share());
  virtual_time_ += nanoseconds(used) / entry_.weight;
  return used;
}

Scheduler::Plan Scheduler::decide(Time now, std::span<const SchedEntry> others, const Inputs& inputs) {
  refresh_entry(now, inputs);
  peers_.gather(now, entry_, others);
  const auto rivals = peers_.rivals();
  const bool contest = contends(own_slice()) || std::any_of(rivals.begin(), rivals.end(), contends);
  align_virtual_time(now, contest);

  Plan plan;
  if (contest && !rivals.empty() && contends(own_slice())) {
    plan.max_in_flight = contender_max_in_flight(now, inputs);
  } else {
    // A slice that goes over its cap keeps the turn until its work has drained.
    if (!inputs.over_cap || !entry_.is(SchedEntry::kBusy) || rivals.empty() || budget(true) < -kMaxOverrun) {
      entry_.set(SchedEntry::kTurn, false);
    }
    if (contest && !rivals.empty()) plan.max_in_flight = bystander_max_in_flight(now);
  }
  // Work in flight cannot be called back, so a slice that expects company does not queue far ahead.
  const bool expects_company = inputs.weight != kDefaultWeight || inputs.priority == Priority::kLow;
  if (peers_.rival_near || expects_company) plan.max_in_flight = std::min(plan.max_in_flight, kLooseInFlight);
  if (inputs.cap_room < kForever)
    plan.max_in_flight = std::min({plan.max_in_flight, kLooseInFlight, kInFlight + inputs.cap_room});
  if (peers_.higher_near) {
    if (!peers_.outranked && !inputs.over_cap)
      plan.braked_max_in_flight = std::min(plan.max_in_flight, kBrakedInFlight);
    plan.max_in_flight = std::min(plan.max_in_flight, kOutrankedInFlight);
  }
  if (peers_.outranked) {
    plan.max_in_flight = floor_max_in_flight(now, inputs.wants);
  } else {
    floor_at_.reset();
  }
  if (waiting_since_ && now - *waiting_since_ > kMaxWait)
    plan.max_in_flight = std::max(plan.max_in_flight, kOutrankedInFlight);
  if (inputs.over_cap) plan.max_in_flight = {};

  unhindered_ = plan.max_in_flight > Duration{} && !peers_.outranked;
  const bool waiting = inputs.wants && !inputs.over_cap && plan.max_in_flight == Duration{};
  if (waiting && !waiting_since_) waiting_since_ = now;
  if (!inputs.wants) waiting_since_.reset();
  entry_.set(SchedEntry::kWaiting, waiting);
  if (inputs.wants && plan.max_in_flight > Duration{}) {
    if (!entry_.is(SchedEntry::kActive)) burst_since_ = now;
    load_.note_work(now);
    entry_.set(SchedEntry::kActive, true);
  }

  plan.tracked = plan.max_in_flight < kForever || peers_.lower_near;
  plan.lenient = plan.max_in_flight == kLooseInFlight && !contest && !peers_.lower_near && inputs.cap_room == kForever;
  plan.retry_after = floor_at_ ? std::clamp(*floor_at_ - now, kFinePeriod, kHeartbeat) : kHeartbeat;
  plan.sample_period = sample_period(now, plan);
  // The monitor decides at each sample, so launching threads seldom have to.
  plan.valid_for = peers_.higher_near ? kOutrankedInFlight / 4 : 2 * plan.sample_period;
  return plan;
}

void Scheduler::launched(Time now, Duration cost) {
  load_.note_work(now);
  waiting_since_.reset();
  if (!floor_at_) return;
  floor_left_ -= cost;
  *floor_at_ += scale(cost, peers_.floor_sharers / kFloor);
}

bool Scheduler::concerns_others(const SchedEntry& before) const {
  uint8_t matters = SchedEntry::kTurn | SchedEntry::kSaturated | SchedEntry::kUnsure;
  if (peers_.lower_near) matters |= SchedEntry::kActive;
  if (!entry_.is(SchedEntry::kTurn)) matters |= SchedEntry::kWaiting;
  const bool entries = peers_.lower_near && entry_.is(SchedEntry::kActive) && !before.is(SchedEntry::kActive);
  return entries || (before.flags & ~entry_.flags & matters) != 0;
}

void Scheduler::refresh_entry(Time now, const Inputs& inputs) {
  const Duration elapsed = now - entry_.heartbeat;
  const bool absent = elapsed > kEntryLifetime;  // stopped, or asleep for want of work
  // In a turn, its duty cycle decides. Samples often miss a job that waits after each short kernel.
  const bool hungry = entry_.is(SchedEntry::kBusy | SchedEntry::kWaiting) ||
                      (entry_.is(SchedEntry::kTurn) && entry_.is(SchedEntry::kActive));
  if (!inputs.over_cap) load_.note_appetite(now, elapsed, !absent && hungry);
  if (absent) entry_.set(SchedEntry::kTurn, false);
  returning_ = absent;

  const Time last_active = inputs.wants ? now : std::max(load_.last_work(), entry_.last_active);
  if (last_active - entry_.last_active > kAbsence || inputs.priority != entry_.priority ||
      inputs.weight != entry_.weight) {
    entry_.active_since = now;
  }
  entry_.heartbeat = now;
  entry_.last_active = last_active;
  entry_.weight = inputs.weight;
  entry_.priority = inputs.priority;
  entry_.virtual_time = virtual_time_;
  entry_.duty_cycle = static_cast<uint16_t>(std::min(load_.duty_cycle(), 1.0) * 100);
  entry_.set(SchedEntry::kActive, load_.active(now));
  entry_.set(SchedEntry::kSaturated, load_.saturated() && !inputs.over_cap);
  entry_.set(SchedEntry::kUnsure, load_.unsure());
  entry_.set(SchedEntry::kPauses, load_.pauses(now));
  if (inputs.table_damaged) had_rivals_at_ = kLongAgo;
}

SchedEntry Scheduler::own_slice() const {
  SchedEntry slice = entry_;
  if (peers_.siblings.slice != 0) merge(slice, peers_.siblings);
  slice.virtual_time = entry_.virtual_time;
  return slice;
}

void Scheduler::align_virtual_time(Time now, bool contest) {
  const SchedEntry slice = own_slice();
  const SchedEntry* slowest = nullptr;
  const SchedEntry* senior = &slice;
  for (const SchedEntry& rival : peers_.rivals()) {
    if (contends(rival) && (slowest == nullptr || rival.virtual_time < slowest->virtual_time)) slowest = &rival;
    if (std::tie(rival.active_since, rival.slice) < std::tie(senior->active_since, senior->slice)) senior = &rival;
  }

  // Slices that could not see each other owe each other nothing.
  const bool reunited = now - had_rivals_at_ > kSeparation;
  if (!peers_.rivals().empty()) had_rivals_at_ = now;

  double aligned = entry_.virtual_time;
  if (!contest || now - slice.active_since < kSettling) {
    // Only juniors copy, so two slices never swap their values.
    const bool follow_slowest = contest && slowest != nullptr && now - slowest->active_since >= kSettling;
    aligned = follow_slowest ? slowest->virtual_time : senior->virtual_time;
  } else if (slowest != nullptr && (!contends(slice) || reunited)) {
    aligned = std::max(aligned, slowest->virtual_time);
  } else if (slowest != nullptr &&
             (returning_ || !slice.is(SchedEntry::kBusy | SchedEntry::kWaiting | SchedEntry::kTurn))) {
    aligned = std::max(aligned, slowest->virtual_time - nanoseconds(kLead) / std::max(entry_.weight, slowest->weight));
  }
  virtual_time_ += aligned - entry_.virtual_time;
  entry_.virtual_time = aligned;
}

/// The device time that this slice may still use before it is too far ahead of a contender.
Duration Scheduler::budget(bool against_waiting_only) const {
  // Below a higher priority, whose bursts already cost switches, turns are longer. In a crowd they are shorter.
  const Duration lead = peers_.higher_near ? 2 * kLead : peers_.rivals().size() >= kCrowd ? kLead * 2 / 3 : kLead;
  double least = nanoseconds(kForever);
  for (const SchedEntry& rival : peers_.rivals()) {
    if (!contends(rival) || (against_waiting_only && !rival.is(SchedEntry::kWaiting))) continue;
    const double allowed = rival.virtual_time + nanoseconds(lead) / std::max(entry_.weight, rival.weight);
    least = std::min(least, (allowed - entry_.virtual_time) * entry_.weight);
  }
  return scale(1ns, std::max(least, -nanoseconds(kForever)));
}

bool Scheduler::next_in_line() const {
  const auto rivals = peers_.rivals();
  return std::none_of(rivals.begin(), rivals.end(), [&](const SchedEntry& rival) {
    return contends(rival) && rival.is(SchedEntry::kWaiting) &&
           std::tie(rival.virtual_time, rival.slice) < std::tie(entry_.virtual_time, entry_.slice);
  });
}

/// If two took the turn at once, the earlier has it.
const SchedEntry* Scheduler::rival_with_turn() const {
  const SchedEntry slice = own_slice();
  for (const SchedEntry& rival : peers_.rivals()) {
    if (!rival.is(SchedEntry::kTurn)) continue;
    if (!slice.is(SchedEntry::kTurn) ||
        std::tie(rival.turn_since, rival.slice) < std::tie(slice.turn_since, slice.slice)) {
      return &rival;
    }
  }
  return nullptr;
}

Duration Scheduler::contender_max_in_flight(Time now, const Inputs& inputs) {
  const bool wants = inputs.wants && !inputs.over_cap;
  const Duration left = budget(true);
  if (rival_with_turn() != nullptr) {
    entry_.set(SchedEntry::kTurn, false);
    return {};
  }
  if (!entry_.is(SchedEntry::kTurn)) {
    const bool joins_sibling = peers_.siblings.is(SchedEntry::kTurn) && left > Duration{};
    if (!wants || !(joins_sibling || next_in_line())) return {};
    entry_.set(SchedEntry::kTurn, true);
    entry_.turn_since = joins_sibling ? peers_.siblings.turn_since : now;
  }

  if (entry_.is(SchedEntry::kUnsure) && entry_.is(SchedEntry::kSaturated)) {
    if (now - entry_.turn_since > kMaxProbe) load_.assume_dense(now);
    return kBorrowedInFlight * 4;
  }
  // Two lower slices' kernels would each delay a higher slice by one of the hardware's time slices.
  if (!peers_.higher_near && entry_.is(SchedEntry::kBusy) && left <= backlog_ && backlog_ <= kHandover) {
    entry_.set(SchedEntry::kTurn, false);
    return {};
  }
  if (left <= Duration{}) {
    if (!entry_.is(SchedEntry::kBusy) || left < -kMaxOverrun) entry_.set(SchedEntry::kTurn, false);
    return {};
  }
  if (!wants && !entry_.is(SchedEntry::kActive)) {
    entry_.set(SchedEntry::kTurn, false);
    return {};
  }
  const Duration lead_left = budget(false);
  return lead_left == kForever ? kLooseInFlight : std::min({kInFlight, left, std::max(kBorrowedInFlight, lead_left)});
}

/// A slice that does not contend runs beside the turns, unless it gets more than its weight allows.
Duration Scheduler::bystander_max_in_flight(Time now) const {
  const SchedEntry* holder = rival_with_turn();
  const bool probe = holder != nullptr && holder->is(SchedEntry::kUnsure) && holder->is(SchedEntry::kSaturated) &&
                     now - holder->turn_since < kMaxProbe;
  const auto rivals = peers_.rivals();
  const bool wanted = std::any_of(rivals.begin(), rivals.end(), [](const SchedEntry& rival) {
    return contends(rival) && rival.is(SchedEntry::kActive | SchedEntry::kWaiting);
  });
  return probe || (wanted && budget(false) < -kLead) ? Duration{} : kLooseInFlight;
}

Duration Scheduler::floor_max_in_flight(Time now, bool wants) {
  const Duration interval = scale(kFloorBurst, peers_.floor_sharers / kFloor);
  if (!floor_at_) {
    floor_at_ =
        now + (peers_.higher_pauses || !entry_.is(SchedEntry::kActive | SchedEntry::kTurn) ? interval : kSwitchTime);
    floor_left_ = {};
  }
  if (wants && floor_left_ <= Duration{} && now >= *floor_at_) {
    floor_at_ = std::max(*floor_at_, now - kEntryLifetime / 2);
    floor_left_ = kFloorBurst;
  }
  return floor_left_ > Duration{} ? kOutrankedInFlight : Duration{};
}

Duration Scheduler::sample_period(Time now, const Plan& plan) const {
  if (!plan.strict()) return kRelaxedPeriod;
  // Lower slices wait for the end of a short burst, which must be seen at once.
  if (peers_.lower_near && entry_.is(SchedEntry::kActive) && !load_.pauses(now) && now - burst_since_ < kInFlight) {
    return kFinePeriod;
  }
  const bool queues_ahead = plan.braked_max_in_flight > Duration{} && backlog_ > kBrakedPeriod && !peers_.lower_near;
  const Duration longest = queues_ahead ? kBrakedPeriod : kTrackedPeriod;
  if (!entry_.is(SchedEntry::kTurn)) return peers_.lower_near ? kTrackedPeriod / 2 : longest;
  if (entry_.is(SchedEntry::kUnsure)) return 2 * kFinePeriod;
  const Duration left = entry_.is(SchedEntry::kSaturated) && entry_.is(SchedEntry::kBusy) ? budget(true) : Duration{};
  const Duration early = peers_.higher_near ? Duration{} : kHandover / 2;
  return std::clamp((std::max(left, backlog_) - early) / 2, kFinePeriod, longest);
}

}  // namespace gpuslice
