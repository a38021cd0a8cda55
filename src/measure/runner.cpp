#include "measure/runner.h"

#include <algorithm>

#include "measure/pattern.h"

namespace gpuslice::measure {
namespace {

constexpr size_t kLeastSamples = 3;
constexpr size_t kMostSamples = 25;
/// Work is repeated within a sample until it takes this long, so that starting and timing it do not count.
constexpr Duration kSampleTime = 5ms;
constexpr Duration kPointTime = 250ms;
constexpr Duration kCappedPointTime = 1200ms;
constexpr size_t kPage = 4096;
constexpr Word kWritten{0x01234567, 0x89abcdef, 0xfedcba98, 0x76543210};

/// A test's buffers and jobs.
class Rig {
 public:
  Rig(Topology& topology, const Test& test, const Method& method)
      : test_(test),
        method_(method),
        path_(topology.path(test.agent(), test.other(), !test.copies())),
        pattern_(test.operation == Operation::kWrite ? method.fill.value_or(kWritten) : method.fill) {
    const Place from = test.from == test.agent() ? path_.agent : path_.pool;
    const Place to = test.to == test.agent() ? path_.agent : path_.pool;
    const Place agent = path_.agent;
    if (test.copies()) add_copy(from, to);
    if (test.operation == Operation::kBothWays) add_copy(to, from);
    if (test.operation == Operation::kRead) jobs_.push_back({Job::kRead, agent, filled(from, agent)});
    if (test.operation == Operation::kWrite)
      jobs_.push_back({Job::kWrite, agent, nullptr, filled(to, agent), 0, method.fill.value_or(kWritten)});
    if (test.operation == Operation::kQueues) {
      // Some drivers keep kernels that share a buffer in order.
      while (jobs_.size() < test.sizes.back()) jobs_.push_back({Job::kSpin, agent, nullptr, filled(agent, agent)});
    }
  }

  [[nodiscard]] std::optional<Api> api() const { return path_.api; }

  Point measure(size_t size, Duration budget) {
    const bool verifies = method_.verify && test_.operation != Operation::kRead;
    for (Job& job : jobs_) {
      job.size = size;
      if (verifies) pattern_.opposite().fill(*job.to, size);
    }
    Point point = sample(size, budget);
    point.verified = verifies;
    for (const Job& job : jobs_) {
      if (verifies && !point.wrong_offset) point.wrong_offset = pattern_.first_difference(*job.to, size);
    }
    if (test_.operation == Operation::kBothWays && size == test_.sizes.back() && !method_.latency && !method_.capped)
      point.balanced_rate = balance(size, budget / 4);
    return point;
  }

 private:
  Buffer* filled(Place pool, Place user) {
    const size_t size = test_.operation == Operation::kQueues ? sizeof(Word) : test_.sizes.back();
    buffers_.push_back(path_.route->allocate(pool, user, size));
    pattern_.fill(*buffers_.back(), size);
    return buffers_.back().get();
  }

  void add_copy(Place from, Place to) {
    const Place agent = from == kHost ? to : from;
    jobs_.push_back({Job::kCopy, agent, filled(from, agent), filled(to, agent)});
  }

  double balance(size_t size, Duration budget) {
    const auto part = [&](double of) {
      return size - static_cast<size_t>(static_cast<double>(size) * (1 - of)) / kPage * kPage;
    };
    return balanced_rate([&](double there, double back) {
      jobs_[0].size = part(there);
      jobs_[1].size = part(back);
      return sample(size, budget).rate.median;
    });
  }

  /// By the host's clock, and by the device's.
  std::pair<Duration, std::optional<Duration>> time(std::span<const Job> jobs, size_t repeats) const {
    const Time began = Clock::now();
    const std::optional<Duration> on_device = path_.route->run(jobs, repeats);
    return {Clock::now() - began, on_device};
  }

  /// Also warms up.
  [[nodiscard]] size_t repeats_for(Duration wanted) const {
    constexpr double kMostGrowth = 16;
    for (size_t repeats = 1;;) {
      const double growth = ratio(wanted, time(jobs_, repeats).first + 1ns);
      const auto next = static_cast<size_t>(static_cast<double>(repeats) * std::min(growth, kMostGrowth));
      if (growth < 2) return std::max<size_t>(next, 1);
      repeats = next;
    }
  }

  [[nodiscard]] Point sample(size_t size, Duration budget) const {
    const bool of_queues = test_.operation == Operation::kQueues;
    const std::span jobs(jobs_.data(), of_queues ? size : jobs_.size());
    const bool long_samples = method_.capped && !method_.latency;
    time(jobs, 1);
    const size_t repeats = of_queues ? test_.sizes.back() / size
                           : method_.latency
                               ? 1
                               : repeats_for(long_samples ? scale(budget, 1.0 / (kLeastSamples + 1)) : kSampleTime);
    const bool twice = test_.copies() && test_.from == test_.to;
    double gigabytes = 0;
    for (const Job& job : jobs) gigabytes += of_queues ? 0 : static_cast<double>(job.size) * (twice ? 2 : 1) / 1e9;

    bool on_device = !method_.host_timer && !long_samples && !of_queues;
    std::vector<std::pair<Duration, std::optional<Duration>>> times;
    for (Duration spent{};
         times.size() < kLeastSamples || (times.size() < kMostSamples && spent < budget && !long_samples);) {
      spent += times.emplace_back(time(jobs, repeats)).first;
      on_device &= times.back().second > Duration{};
    }
    std::vector<double> seconds;
    std::vector<double> rates;
    for (const auto& [host, device] : times) {
      seconds.push_back(ratio(on_device ? *device : host, 1s) / static_cast<double>(of_queues ? 1 : repeats));
      rates.push_back(gigabytes / seconds.back());
    }
    return {size, times.size(), on_device, summarize(seconds), summarize(rates)};
  }

  const Test& test_;
  const Method& method_;
  Path path_;
  Pattern pattern_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<Job> jobs_;
};

}  // namespace

std::string Test::title() const {
  switch (operation) {
    case Operation::kCopy: return fmt::format("copy from pool {} to pool {}", from, to);
    case Operation::kBothWays: return fmt::format("copy both ways between pools {} and {}", from, to);
    case Operation::kRead: return fmt::format("read of pool {} by agent {}", from, to);
    case Operation::kWrite: return fmt::format("write to pool {} by agent {}", to, from);
    default: return fmt::format("queues of agent {}", from);
  }
}

size_t concurrent_queues(const Result& result) {
  std::vector<double> times(result.points.size());
  std::ranges::transform(result.points, times.begin(), [](const Point& point) { return point.seconds.median; });
  return concurrent_queues(times);
}

std::vector<Result> run_tests(Topology& topology, const std::vector<Test>& tests, const Method& method,
                              const Progress& progress) {
  size_t all = 0;
  for (const Test& test : tests) all += test.sizes.size();
  const Duration budget = std::min(method.capped ? kCappedPointTime : kPointTime,
                                   method.budget.value_or(kForever) / std::max<int64_t>(static_cast<int64_t>(all), 1));
  std::vector<Result> results;
  size_t done = 0;
  for (const Test& test : tests) {
    try {
      Rig rig(topology, test, method);
      Result& result = results.emplace_back(Result{test, rig.api()});
      for (const size_t size : test.sizes) {
        progress.starting(test, done++, all);
        result.points.push_back(rig.measure(size, budget));
        progress.measured(result);
      }
    } catch (const Error& error) {
      throw Error("{}: {}", test.title(), error.what());
    }
  }
  return results;
}

}  // namespace gpuslice::measure
