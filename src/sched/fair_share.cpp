#include "sched/fair_share.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "sched/peers.h"

namespace gpuslice::sched {
namespace {

/// The device time in which a slice of this weight makes up that much virtual time.
Duration device_time(double virtual_time, uint32_t weight) {
  const double most = ratio(kForever, 1ns);
  return scale(1ns, std::clamp(virtual_time * weight, -most, most));
}

bool took_turn_before(const SchedEntry& a, const SchedEntry& b) {
  return !b.is(SchedEntry::kTurn) || std::tie(a.turn_since, a.slice) < std::tie(b.turn_since, b.slice);
}

/// Less is more senior. Newcomers come last, in an order that they all agree on.
std::pair<Time, uint64_t> seniority(const SchedEntry& process) {
  return {newcomer(process) ? Time::max() : process.active_since, process.slice};
}

}  // namespace

bool newcomer(const SchedEntry& process) { return process.active_since > process.heartbeat - kHeartbeat; }

bool probing(const SchedEntry& process) { return process.is(SchedEntry::kTurn) && process.is(SchedEntry::kUnsure); }

FairShare::FairShare(Time now, SchedEntry& self, std::span<const SchedEntry> others, bool below_higher)
    : now_(now), self_(self), others_(others), below_higher_(below_higher), seniority_(seniority(self)) {
  for (const SchedEntry& other : others) {
    if (!equal(other)) continue;
    others_take_turns_ |= contends(other);
    if (other.is(SchedEntry::kTurn) && took_turn_before(other, holder_ != nullptr ? *holder_ : self)) holder_ = &other;
    if (other.slice == self.slice) {
      seniority_ = std::min(seniority_, seniority(other));
      continue;
    }
    if (senior_rival_ == nullptr || seniority(other) < seniority(*senior_rival_)) senior_rival_ = &other;
    if (!contends(other) || newcomer(other)) continue;
    if (slowest_ == nullptr || other.virtual_time < slowest_->virtual_time) slowest_ = &other;
  }
  // A slice that is alone is not held, however many processes it has.
  if (!has_rivals() && !(below_higher && others_take_turns_)) return;
  if (others_take_turns_) mode_ = Mode::kBystander;
  if (contends(self)) mode_ = Mode::kTakingTurns;
}

bool FairShare::equal(const SchedEntry& other) const { return other.priority == self_.priority && live(now_, other); }

bool FairShare::waits_for_turn(const SchedEntry& other) const {
  return equal(other) && contends(other) && other.is(SchedEntry::kWaiting);
}

double FairShare::aligned_virtual_time(bool steady) const {
  if (!has_rivals()) return self_.virtual_time;
  if (mode_ == Mode::kOverlapping || seniority_.first == Time::max()) {
    if (slowest_ != nullptr) return slowest_->virtual_time;
    // Only juniors copy, so two slices never swap their values.
    return seniority_ < seniority(*senior_rival_) ? self_.virtual_time : senior_rival_->virtual_time;
  }
  if (slowest_ == nullptr || (steady && mode_ == Mode::kTakingTurns)) return self_.virtual_time;
  const double one_turn = ratio(kTurn, 1ns) / std::max(self_.weight, slowest_->weight);
  return std::max(self_.virtual_time, slowest_->virtual_time - one_turn);
}

Duration FairShare::bound(const Work& work) {
  if (mode_ == Mode::kTakingTurns) return turn_bound(work);
  self_.set(SchedEntry::kTurn, false);
  return mode_ == Mode::kBystander ? bystander_bound() : kForever;
}

Duration FairShare::turn_bound(const Work& work) {
  const auto give_up = [&] {
    self_.set(SchedEntry::kTurn, false);
    return Duration{};
  };
  if (holder_ != nullptr) return give_up();
  if (!self_.is(SchedEntry::kTurn)) {
    if (!work.wanted || !next_in_line()) return {};
    self_.set(SchedEntry::kTurn, true);
    self_.turn_since = now_;
  }
  if (probing(self_)) return kTightInFlight;
  if (!work.wanted && !self_.is(SchedEntry::kActive)) return give_up();

  const Duration left = turn_left();
  const bool busy = self_.is(SchedEntry::kBusy);
  if (!below_higher_ && busy && left <= work.in_flight && work.in_flight <= kHandover) return give_up();
  if (left <= Duration{}) return busy && now_ - work.launched_at < kMaxOverrun ? Duration{} : give_up();
  return others_take_turns_ ? std::min(kTightInFlight, left) : kLooseInFlight;
}

Duration FairShare::turn_left() const {
  int waiting = 0;
  uint32_t heaviest = self_.weight;
  Duration to_catch_up = kForever;
  for (const SchedEntry& other : others_) {
    if (!waits_for_turn(other)) continue;
    ++waiting;
    heaviest = std::max(heaviest, other.weight);
    const double behind = other.slice == self_.slice ? 0 : other.virtual_time - self_.virtual_time;
    to_catch_up = std::min(to_catch_up, device_time(behind, self_.weight));
  }
  if (waiting == 0) return kForever;
  const Duration length = std::min(kTurn, kRound / waiting) * self_.weight / heaviest;
  // It ends neither while the slice is behind, nor once it is a whole turn ahead.
  return std::clamp(self_.turn_since + length - now_, to_catch_up, to_catch_up + length);
}

/// A slice's processes publish it at different moments, and only the latest is right.
double FairShare::virtual_time_of(uint64_t slice) const {
  if (slice == self_.slice) return self_.virtual_time;
  double latest = -std::numeric_limits<double>::infinity();
  for (const SchedEntry& other : others_) {
    if (other.slice == slice && equal(other)) latest = std::max(latest, other.virtual_time);
  }
  return latest;
}

bool FairShare::next_in_line() const {
  const auto place = [&](const SchedEntry& process) {
    return std::tuple(virtual_time_of(process.slice), process.slice, process.turn_since);
  };
  return std::none_of(others_.begin(), others_.end(),
                      [&](const SchedEntry& other) { return waits_for_turn(other) && place(other) < place(self_); });
}

/// It runs beside the turns, unless it gets more than its weight allows.
Duration FairShare::bystander_bound() const {
  if (holder_ != nullptr && probing(*holder_) && now_ - holder_->turn_since < kMaxProbe) return {};
  const bool ahead = slowest_ != nullptr && slowest_->is(SchedEntry::kActive | SchedEntry::kWaiting) &&
                     device_time(self_.virtual_time - slowest_->virtual_time, self_.weight) > kTurn;
  return ahead ? Duration{} : kLooseInFlight;
}

}  // namespace gpuslice::sched
