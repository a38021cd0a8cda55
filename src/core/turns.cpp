#include "core/turns.h"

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
/// A trial that has not had the device to itself by then is given up.
constexpr Duration kMaxTrial = 60ms;
/// The work that the floor lets through at a time.
constexpr Duration kFloorBurst = 250us;

/// By then the hardware has switched to a higher slice, and work that is queued waits for its burst to end.
constexpr Duration kSwitchTime = 500us;

constexpr Duration kBrakedPeriod = 3ms;
constexpr Duration kRelaxedPeriod = 2ms;
constexpr Duration kGatedPeriod = 1ms;
constexpr Duration kFinePeriod = 60us;

double nanoseconds(Duration duration) { return static_cast<double>(duration.count()); }

}  // namespace

Duration Turns::observe(Time now, const Sample& sample) {
  const bool alone = !company_.rival_near && !company_.higher_near && !company_.lower_near;
  const bool exclusive = company_.others_load == 0 && unhindered_ && (seat_.is(Seat::kTurn) || alone);
  // A sample that began before the device was ours alone would count the wait for it as work.
  if (!exclusive) exclusive_since_ = now;
  demand_.observe(now, sample.elapsed, sample.busy_for, exclusive && now - sample.elapsed >= exclusive_since_);
  demand_.note_sample(sample.busy || seat_.is(Seat::kWaiting));
  if (sample.busy || sample.launched) {
    demand_.note_work(now);
  } else {
    demand_.note_idle();
  }
  seat_.set(Seat::kBusy, sample.busy);
  backlog_ = sample.backlog;

  const Duration used = scale(sample.busy_for, share());
  virtual_time_ += nanoseconds(used) / seat_.weight;
  return used;
}

Turns::Plan Turns::decide(Time now, std::span<const Seat> others, const Inputs& inputs) {
  refresh_seat(now, inputs);
  company_.gather(now, seat_, others);
  const auto rivals = company_.rivals();
  const bool contest = contends(own_slice()) || std::any_of(rivals.begin(), rivals.end(), contends);
  align_virtual_time(now, contest);

  Plan plan;
  if (contest && !rivals.empty() && contends(own_slice())) {
    plan.horizon = contender_horizon(now, inputs);
  } else {
    // A slice that goes over its cap keeps the turn until its work has drained.
    if (!inputs.over_cap || !seat_.is(Seat::kBusy) || rivals.empty() || budget(true) < -kMaxOverrun) {
      seat_.set(Seat::kTurn, false);
    }
    if (contest && !rivals.empty()) plan.horizon = bystander_horizon(now);
  }
  // Work in flight cannot be called back, so a slice that expects company does not queue far ahead.
  const bool expects_company = inputs.weight != kDefaultWeight || inputs.priority == Priority::kLow;
  if (company_.rival_near || expects_company) plan.horizon = std::min(plan.horizon, kLooseHorizon);
  if (inputs.cap_room < kForever) plan.horizon = std::min({plan.horizon, kLooseHorizon, kHorizon + inputs.cap_room});
  if (company_.higher_near) {
    if (!company_.outranked && !inputs.over_cap) plan.braked_horizon = std::min(plan.horizon, kBrakedHorizon);
    plan.horizon = std::min(plan.horizon, kOutrankedHorizon);
  }
  if (company_.outranked) {
    plan.horizon = floor_horizon(now, inputs.wants);
  } else {
    floor_at_.reset();
  }
  if (waiting_since_ && now - *waiting_since_ > kMaxWait) plan.horizon = std::max(plan.horizon, kOutrankedHorizon);
  if (inputs.over_cap) plan.horizon = {};

  unhindered_ = plan.horizon > Duration{} && !company_.outranked;
  const bool waiting = inputs.wants && !inputs.over_cap && plan.horizon == Duration{};
  if (waiting && !waiting_since_) waiting_since_ = now;
  if (!inputs.wants) waiting_since_.reset();
  seat_.set(Seat::kWaiting, waiting);
  if (inputs.wants && plan.horizon > Duration{}) {
    if (!seat_.is(Seat::kActive)) burst_since_ = now;
    demand_.note_work(now);
    seat_.set(Seat::kActive, true);
  }

  plan.gated = plan.horizon < kForever || company_.lower_near;
  plan.lenient = plan.horizon == kLooseHorizon && !contest && !company_.lower_near && inputs.cap_room == kForever;
  plan.retry_after = floor_at_ ? std::clamp(*floor_at_ - now, kFinePeriod, kHeartbeat) : kHeartbeat;
  plan.sample_period = sample_period(now, plan);
  // The monitor decides at each sample, so launching threads seldom have to.
  plan.valid_for = company_.higher_near ? kOutrankedHorizon / 4 : 2 * plan.sample_period;
  return plan;
}

void Turns::launched(Time now, Duration cost) {
  demand_.note_work(now);
  waiting_since_.reset();
  if (!floor_at_) return;
  floor_left_ -= cost;
  *floor_at_ += scale(cost, company_.floor_sharers / kFloor);
}

bool Turns::concerns_others(const Seat& before) const {
  uint8_t matters = Seat::kTurn | Seat::kSaturated | Seat::kUnsure;
  if (company_.lower_near) matters |= Seat::kActive;
  if (!seat_.is(Seat::kTurn)) matters |= Seat::kWaiting;
  const bool claims = company_.lower_near && seat_.is(Seat::kActive) && !before.is(Seat::kActive);
  return claims || (before.flags & ~seat_.flags & matters) != 0;
}

void Turns::refresh_seat(Time now, const Inputs& inputs) {
  const Duration elapsed = now - seat_.heartbeat;
  const bool absent = elapsed > kSeatLifetime;  // stopped, or asleep for want of work
  // In a turn, its density decides. Samples often miss a job that waits after each short kernel.
  const bool hungry = seat_.is(Seat::kBusy | Seat::kWaiting) || (seat_.is(Seat::kTurn) && seat_.is(Seat::kActive));
  if (!inputs.over_cap) demand_.note_appetite(now, elapsed, !absent && hungry);
  if (absent) seat_.set(Seat::kTurn, false);
  returning_ = absent;

  const Time last_active = inputs.wants ? now : std::max(demand_.last_work(), seat_.last_active);
  if (last_active - seat_.last_active > kAbsence || inputs.priority != seat_.priority ||
      inputs.weight != seat_.weight) {
    seat_.active_since = now;
  }
  seat_.heartbeat = now;
  seat_.last_active = last_active;
  seat_.weight = inputs.weight;
  seat_.priority = inputs.priority;
  seat_.virtual_time = virtual_time_;
  seat_.density = static_cast<uint16_t>(std::min(demand_.density(), 1.0) * 100);
  seat_.set(Seat::kActive, demand_.active(now));
  seat_.set(Seat::kSaturated, demand_.saturated() && !inputs.over_cap);
  seat_.set(Seat::kUnsure, demand_.unsure());
  seat_.set(Seat::kPauses, demand_.pauses(now));
  if (inputs.board_damaged) had_rivals_at_ = kLongAgo;
}

Seat Turns::own_slice() const {
  Seat slice = seat_;
  if (company_.siblings.slice != 0) merge(slice, company_.siblings);
  slice.virtual_time = seat_.virtual_time;
  return slice;
}

void Turns::align_virtual_time(Time now, bool contest) {
  const Seat slice = own_slice();
  const Seat* slowest = nullptr;
  const Seat* senior = &slice;
  for (const Seat& rival : company_.rivals()) {
    if (contends(rival) && (slowest == nullptr || rival.virtual_time < slowest->virtual_time)) slowest = &rival;
    if (std::tie(rival.active_since, rival.slice) < std::tie(senior->active_since, senior->slice)) senior = &rival;
  }

  // Slices that could not see each other owe each other nothing.
  const bool reunited = now - had_rivals_at_ > kSeparation;
  if (!company_.rivals().empty()) had_rivals_at_ = now;

  double aligned = seat_.virtual_time;
  if (!contest || now - slice.active_since < kSettling) {
    // Only juniors copy, so two slices never swap their values.
    const bool follow_slowest = contest && slowest != nullptr && now - slowest->active_since >= kSettling;
    aligned = follow_slowest ? slowest->virtual_time : senior->virtual_time;
  } else if (slowest != nullptr && (!contends(slice) || reunited)) {
    aligned = std::max(aligned, slowest->virtual_time);
  } else if (slowest != nullptr && (returning_ || !slice.is(Seat::kBusy | Seat::kWaiting | Seat::kTurn))) {
    aligned = std::max(aligned, slowest->virtual_time - nanoseconds(kLead) / std::max(seat_.weight, slowest->weight));
  }
  virtual_time_ += aligned - seat_.virtual_time;
  seat_.virtual_time = aligned;
}

/// The device time that this slice may still use before it is too far ahead of a contender.
Duration Turns::budget(bool against_waiting_only) const {
  // Below a higher priority, whose bursts already cost switches, turns are longer. In a crowd they are shorter.
  const Duration lead = company_.higher_near ? 2 * kLead : company_.rivals().size() >= kCrowd ? kLead * 2 / 3 : kLead;
  double least = nanoseconds(kForever);
  for (const Seat& rival : company_.rivals()) {
    if (!contends(rival) || (against_waiting_only && !rival.is(Seat::kWaiting))) continue;
    const double allowed = rival.virtual_time + nanoseconds(lead) / std::max(seat_.weight, rival.weight);
    least = std::min(least, (allowed - seat_.virtual_time) * seat_.weight);
  }
  return scale(1ns, std::max(least, -nanoseconds(kForever)));
}

bool Turns::next_in_line() const {
  const auto rivals = company_.rivals();
  return std::none_of(rivals.begin(), rivals.end(), [&](const Seat& rival) {
    return contends(rival) && rival.is(Seat::kWaiting) &&
           std::tie(rival.virtual_time, rival.slice) < std::tie(seat_.virtual_time, seat_.slice);
  });
}

/// If two took the turn at once, the earlier has it.
const Seat* Turns::rival_with_turn() const {
  const Seat slice = own_slice();
  for (const Seat& rival : company_.rivals()) {
    if (!rival.is(Seat::kTurn)) continue;
    if (!slice.is(Seat::kTurn) || std::tie(rival.turn_since, rival.slice) < std::tie(slice.turn_since, slice.slice)) {
      return &rival;
    }
  }
  return nullptr;
}

Duration Turns::contender_horizon(Time now, const Inputs& inputs) {
  const bool wants = inputs.wants && !inputs.over_cap;
  const Duration left = budget(true);
  if (rival_with_turn() != nullptr) {
    seat_.set(Seat::kTurn, false);
    return {};
  }
  if (!seat_.is(Seat::kTurn)) {
    const bool joins_sibling = company_.siblings.is(Seat::kTurn) && left > Duration{};
    if (!wants || !(joins_sibling || next_in_line())) return {};
    seat_.set(Seat::kTurn, true);
    seat_.turn_since = joins_sibling ? company_.siblings.turn_since : now;
  }

  if (seat_.is(Seat::kUnsure) && seat_.is(Seat::kSaturated)) {
    if (now - seat_.turn_since > kMaxTrial) demand_.assume_dense(now);
    return kBorrowedHorizon * 4;
  }
  // Two lower slices' kernels would each delay a higher slice by one of the hardware's time slices.
  if (!company_.higher_near && seat_.is(Seat::kBusy) && left <= backlog_ && backlog_ <= kHandover) {
    seat_.set(Seat::kTurn, false);
    return {};
  }
  if (left <= Duration{}) {
    if (!seat_.is(Seat::kBusy) || left < -kMaxOverrun) seat_.set(Seat::kTurn, false);
    return {};
  }
  if (!wants && !seat_.is(Seat::kActive)) {
    seat_.set(Seat::kTurn, false);
    return {};
  }
  const Duration lead_left = budget(false);
  return lead_left == kForever ? kLooseHorizon : std::min({kHorizon, left, std::max(kBorrowedHorizon, lead_left)});
}

/// A slice that does not contend runs beside the turns, unless it gets more than its weight allows.
Duration Turns::bystander_horizon(Time now) const {
  const Seat* holder = rival_with_turn();
  const bool trial = holder != nullptr && holder->is(Seat::kUnsure) && holder->is(Seat::kSaturated) &&
                     now - holder->turn_since < kMaxTrial;
  const auto rivals = company_.rivals();
  const bool wanted = std::any_of(rivals.begin(), rivals.end(), [](const Seat& rival) {
    return contends(rival) && rival.is(Seat::kActive | Seat::kWaiting);
  });
  return trial || (wanted && budget(false) < -kLead) ? Duration{} : kLooseHorizon;
}

Duration Turns::floor_horizon(Time now, bool wants) {
  const Duration interval = scale(kFloorBurst, company_.floor_sharers / kFloor);
  if (!floor_at_) {
    floor_at_ = now + (company_.higher_pauses || !seat_.is(Seat::kActive | Seat::kTurn) ? interval : kSwitchTime);
    floor_left_ = {};
  }
  if (wants && floor_left_ <= Duration{} && now >= *floor_at_) {
    floor_at_ = std::max(*floor_at_, now - kSeatLifetime / 2);
    floor_left_ = kFloorBurst;
  }
  return floor_left_ > Duration{} ? kOutrankedHorizon : Duration{};
}

Duration Turns::sample_period(Time now, const Plan& plan) const {
  if (!plan.strict()) return kRelaxedPeriod;
  // Lower slices wait for the end of a short burst, which must be seen at once.
  if (company_.lower_near && seat_.is(Seat::kActive) && !demand_.pauses(now) && now - burst_since_ < kHorizon) {
    return kFinePeriod;
  }
  const bool queues_ahead = plan.braked_horizon > Duration{} && backlog_ > kBrakedPeriod && !company_.lower_near;
  const Duration longest = queues_ahead ? kBrakedPeriod : kGatedPeriod;
  if (!seat_.is(Seat::kTurn)) return company_.lower_near ? kGatedPeriod / 2 : longest;
  if (seat_.is(Seat::kUnsure)) return 2 * kFinePeriod;
  const Duration left = seat_.is(Seat::kSaturated) && seat_.is(Seat::kBusy) ? budget(true) : Duration{};
  const Duration early = company_.higher_near ? Duration{} : kHandover / 2;
  return std::clamp((std::max(left, backlog_) - early) / 2, kFinePeriod, longest);
}

}  // namespace gpuslice
