// A device, and jobs that each run the real policy, on a simulated clock.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "sched/scheduler.h"

namespace gpuslice::testing {

struct JobSpec {
  uint32_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  Duration kernel = 500us;
  /// The host's time between one kernel's end and the next launch; with none, it queues ahead.
  Duration think{};
  Duration starts{};
  Duration stops = kForever;
  /// From then on it queues ahead.
  Duration thinks_until = kForever;
};

class Simulation {
 public:
  static constexpr Duration kTick = 100us;

  explicit Simulation(const std::vector<JobSpec>& specs) {
    for (const JobSpec& spec : specs) jobs_.emplace_back(spec, jobs_.size() + 1);
  }

  struct Result {
    /// Percent of the time, for each job.
    std::vector<double> shares;
    /// Percent of the time that the device was idle while a job was held.
    double wasted = 0;
    /// The longest that any job was held.
    Duration longest_hold{};
    /// Percent of the time that any job had to report every launch.
    double strict = 0;
  };

  Result run(Duration length) {
    Result result{.shares = std::vector<double>(jobs_.size())};
    const double percent = 100 * ratio(kTick, length);
    for (const Time end = now_ + length; now_ < end; now_ += kTick) {
      const auto busy = std::count_if(jobs_.begin(), jobs_.end(), [](const Job& job) { return job.busy(); });
      for (size_t i = 0; i < jobs_.size(); ++i) {
        if (!jobs_[i].busy()) continue;
        jobs_[i].backlog -= std::min(jobs_[i].backlog, kTick / busy);
        jobs_[i].busy_at = now_;
        result.shares[i] += percent / static_cast<double>(busy);
      }
      bool held = false;
      for (Job& job : jobs_) {
        step(job);
        held |= job.held > Duration{};
        result.longest_hold = std::max(result.longest_hold, job.held);
      }
      if (held && busy == 0) result.wasted += percent;
      if (std::ranges::any_of(jobs_, &Job::strict)) result.strict += percent;
    }
    return result;
  }

  /// Entries that no job wrote.
  std::vector<SchedEntry> strangers;
  [[nodiscard]] Time now() const { return now_; }

 private:
  static constexpr Time kStart{1h};
  static constexpr Duration kQueueDepth = 20ms;

  struct Job {
    Job(const JobSpec& given, uint64_t slice) : spec(given), turns(slice, virtual_time) {}
    [[nodiscard]] bool busy() const { return backlog > Duration{}; }

    JobSpec spec;
    std::atomic<double> virtual_time{0};
    Scheduler turns;
    Duration backlog{};
    Duration held{};
    Time busy_at = kLongAgo;
    bool launched = false;
    bool strict = false;
  };

  void step(Job& job) {
    // A job that has stopped leaves its last entry behind, as a killed process does.
    if (now_ < kStart + job.spec.starts || now_ > kStart + job.spec.stops) {
      job.held = {};
      return;
    }
    job.turns.observe(now_, {kTick, job.busy_at == now_ ? kTick : Duration{}, job.busy(), job.launched, job.backlog});
    others_ = strangers;
    for (const Job& other : jobs_) {
      if (&other != &job) others_.push_back(other.turns.entry());
    }
    const bool thinks = job.spec.think > Duration{} && now_ < kStart + job.spec.thinks_until;
    const bool wants = thinks ? !job.busy() && now_ - job.busy_at >= job.spec.think : job.backlog < kQueueDepth;
    const Scheduler::Plan plan = job.turns.decide(now_, others_, {job.spec.weight, job.spec.priority, wants});
    job.strict = plan.strict();
    job.launched = wants && job.backlog < plan.max_in_flight;
    job.held = wants && plan.max_in_flight == Duration{} ? job.held + kTick : Duration{};
    if (!job.launched) return;
    job.backlog += job.spec.kernel;
    job.turns.launched(now_, job.spec.kernel);
  }

  std::deque<Job> jobs_;
  std::vector<SchedEntry> others_;
  Time now_ = kStart;
};

}  // namespace gpuslice::testing
