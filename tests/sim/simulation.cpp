#include "simulation.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace gpuslice::sim {
namespace {

using sched::Counting;

/// From a futex's wake-up until the woken thread has launched.
constexpr Duration kWakeUp = 60us;
/// Of the span for which presence is asked, this much goes on asking.
constexpr Duration kRoundTrip = 15us;

Fraction cap_of(const Spec& spec) { return {static_cast<uint32_t>(spec.cap * Fraction::kOne)}; }
bool frozen(const Spec& spec) { return spec.state == Spec::kStopped || spec.state == Spec::kDead; }

}  // namespace

double Result::total() const {
  return std::accumulate(processes.begin(), processes.end(), 0.0,
                         [](double sum, const Outcome& each) { return sum + each.share; });
}

Simulation::Simulation(const std::vector<Spec>& specs, Driver driver, uint32_t seed)
    : driver_(driver), device_(driver, specs.size(), now_), random_(seed) {
  for (const Spec& spec : specs) {
    const uint64_t slice = spec.slice != 0 ? spec.slice : 1000 + processes_.size();
    const auto shares_context = [&](const Process& other) {
      return other.spec.slice == slice && other.scheduler.entry().concurrent();
    };
    const auto context = static_cast<size_t>(std::ranges::find_if(processes_, shares_context) - processes_.begin());
    const uint64_t meter = SchedEntry{slice}.concurrent() ? 1000 + processes_.size() : slice;
    Process& process = processes_.emplace_back(spec, context, slice, meters_[meter]);
    process.acts_at = process.step_began = now_ + scale(1ms, uniform(0, 1));
    if (spec.bare) device_.set_time_slice(process.context, *spec.bare);
  }
}

Result Simulation::run(Duration length) {
  std::vector<Duration> done_before;
  for (Process& process : processes_) {
    if (process.spec.state == Spec::kDead) device_.discard(process.context);
    done_before.push_back(device_.done(process.context));
  }
  for (const Time end = now_ + length; now_ < end;) {
    Time next = std::min(end, device_.next_change());
    for (const Process& process : processes_) {
      if (!frozen(process.spec)) next = std::min({next, process.samples_at, process.acts_at});
    }
    advance(std::max(next, now_));
    for (Process& process : processes_) {
      if (frozen(process.spec)) continue;
      if (process.awaits_device && device_.in_flight(process.context) == Duration{}) finish_step(process);
      if (process.acts_at <= now_) act(process);
      if (process.samples_at <= now_) sample(process);
    }
  }
  Result result{.wasted = 100 * ratio(std::exchange(wasted_, {}), length)};
  for (Process& process : processes_)
    result.processes.push_back(conclude(process, device_.done(process.context) - done_before[process.context], length));
  return result;
}

void Simulation::advance(Time to) {
  const auto held = [](const Process& process) { return process.held_since && !frozen(process.spec); };
  if (device_.idle() && std::ranges::any_of(processes_, held)) wasted_ += to - now_;
  device_.advance(now_ = to);
}

Outcome Simulation::conclude(Process& process, Duration done, Duration length) const {
  Outcome outcome = std::exchange(process.outcome, {});
  outcome.share = 100 * ratio(done, length);
  outcome.charged = 100 * ratio(std::exchange(process.charged, {}), length);
  outcome.counted *= 100.0 / std::max(1, std::exchange(process.launches, 0));
  outcome.steps_per_s = ratio(done, process.spec.job.kernel * process.spec.job.kernels) / ratio(length, 1s);
  if (process.held_since) outcome.longest_hold = std::max(outcome.longest_hold, now_ - *process.held_since);
  std::vector<Duration> latencies = std::exchange(process.latencies, {});
  if (latencies.empty()) return outcome;
  std::ranges::sort(latencies);
  outcome.mean = std::accumulate(latencies.begin(), latencies.end(), Duration{}) / latencies.size();
  outcome.p99 = latencies[(latencies.size() - 1) * 99 / 100];
  return outcome;
}

void Simulation::act(Process& process) {
  const Job& job = process.spec.job;
  if (process.launched == 0 && !process.waits_to_launch) {
    process.step_began = now_;
    process.pace = uniform(0.9, 1.1);
    process.acts_at = now_ + 1ms;
    if (process.spec.state == Spec::kIdle) return;
  }
  if (!process.spec.bare && !admit(process)) return;

  const bool lingers = process.scheduler.plan().may_linger && process.spec.sees_presence &&
                       job.kernel >= sched::kBriefLaunch && device_.in_flight(process.context) == Duration{} &&
                       process.linger.should_linger(now_, job.kernel, device_.lingering(process.context));
  device_.submit(process.context, job.kernel);
  if (lingers && process.linger.stream() != process.spec.shared_stream) device_.linger(process.context);
  process.outcome.lingers += lingers ? 1 : 0;
  ++process.launches;
  process.outcome.most_in_flight = std::max(process.outcome.most_in_flight, device_.in_flight(process.context));
  process.awaits_device = ++process.launched >= job.kernels;
  process.acts_at = process.awaits_device ? Time::max() : now_ + scale(job.launch, process.pace);
}

void Simulation::finish_step(Process& process) {
  const Job& job = process.spec.job;
  process.awaits_device = false;
  process.launched = 0;
  process.acts_at = now_ + job.think + job.launch;
  process.latencies.push_back(process.acts_at - process.step_began);
  if (job.steps_in_request != 0 && ++process.steps % job.steps_in_request == 0)
    process.acts_at += job.shortest_pause + scale(job.longest_pause - job.shortest_pause, uniform(0, 1));
}

bool Simulation::admit(Process& process) {
  const sched::Plan& plan = process.scheduler.plan();
  const bool dozing = process.samples_at == Time::max();
  const bool brief = process.spec.job.kernel < sched::kBriefLaunch;
  if (dozing || plan.counting == Counting::kAll || (plan.counting == Counting::kLongLaunches && !brief)) {
    const Duration in_flight = device_.in_flight(process.context);
    if (!process.scheduler.plan_holds_at(now_) || in_flight >= plan.bound.in_flight) replan(process, true);
    if (plan.bound.holds()) {
      process.held_since = process.held_since.value_or(now_);
      process.outcome.held_for = plan.bound.reason;
    }
    process.waits_to_launch = in_flight >= plan.bound.in_flight;
    if (process.waits_to_launch) {
      const Duration for_room =
          std::clamp(in_flight - plan.bound.in_flight / 2, sched::kShortestPause, sched::kLongestPause);
      process.acts_at = now_ + (plan.bound.holds() ? sched::kHeartbeat : for_room);
      return false;
    }
    process.scheduler.launched(now_);
    ++process.outcome.counted;
  }
  if (const auto since = std::exchange(process.held_since, std::nullopt)) {
    process.outcome.longest_hold = std::max(process.outcome.longest_hold, now_ - *since);
    ++process.outcome.restarts;
  }
  process.waits_to_launch = false;
  process.touched = true;
  if (dozing) {
    process.sampled_at = process.worked_at = now_;
    process.was_busy = true;
    process.samples_at = now_ + scale(plan.sample_period, uniform(0.5, 1.5));
  }
  return true;
}

void Simulation::sample(Process& process) {
  const sched::Plan& plan = process.scheduler.plan();
  sched::Sample sample{.elapsed = std::min(now_ - std::exchange(process.sampled_at, now_), sched::kEntryLifetime),
                       .launched = std::exchange(process.touched, false),
                       .in_flight = device_.in_flight(process.context)};
  const bool missed = process.spec.false_idleness > 0 && plan.sample_period > sched::kFinePeriod &&
                      uniform(0, 1) < process.spec.false_idleness;
  sample.busy = sample.in_flight > Duration{} && !missed;
  sample.busy_for =
      sample.elapsed * ((std::exchange(process.was_busy, sample.busy) ? 1 : 0) + (sample.busy ? 1 : 0)) / 2;
  if (sample.busy && plan.presence_for && process.spec.sees_presence && !process.linger.bridging(now_))
    sample.present = uniform(0, 1) >= process.spec.false_absence &&
                     device_.present(process.context, std::max(*plan.presence_for - kRoundTrip, Duration{}));
  if (sample.busy || sample.launched) process.worked_at = now_;
  const Duration used = process.scheduler.observe(now_, sample);
  process.meter.charge(now_, used, cap_of(process.spec));
  process.charged += used;
  ++process.outcome.samples;
  process.outcome.presence_tests += sample.present ? 1 : 0;

  replan(process, process.waits_to_launch);
  if (plan.time_slice != process.time_slice && driver_ != Driver::kNoTimeSlice &&
      now_ - process.time_slice_set_at >= sched::kTimeSliceInterval) {
    device_.set_time_slice(process.context, process.time_slice = plan.time_slice);
    process.time_slice_set_at = now_;
    ++process.outcome.time_slice_changes;
  }
  const bool dozes = !process.scheduler.entry().is(SchedEntry::kActive | SchedEntry::kTurn) &&
                     (process.held_since || now_ - process.worked_at >= sched::kIdleBeforeDoze);
  process.samples_at = dozes ? Time::max() : now_ + scale(plan.sample_period, uniform(0.5, 1.5));
}

void Simulation::replan(Process& process, bool wants) {
  table_ = forged;
  for (const Process& other : processes_) {
    const bool known_dead = other.spec.state == Spec::kDead && !sched::live(now_, other.published);
    if (&other != &process && other.published.slice != 0 && !known_dead && !table_lost)
      table_.push_back(other.published);
  }
  const Spec& spec = process.spec;
  process.scheduler.decide(
      now_, table_,
      {spec.weight, spec.priority, spec.minimum, wants, process.meter.room(now_, cap_of(spec)),
       process.meter.paid_until(), driver_ != Driver::kNoTimeSlice ? Device::kUsualTimeSlice : Duration{}});
  if (!process.scheduler.should_publish(process.published)) return;
  if (process.scheduler.should_wake(process.published)) {
    for (Process& other : processes_) {
      if (other.waits_to_launch) other.acts_at = std::min(other.acts_at, now_ + kWakeUp);
    }
  }
  process.published = process.scheduler.entry();
}

}  // namespace gpuslice::sim
