#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "generators.h"
#include "simulation.h"

namespace gpuslice::testing {
namespace {

std::vector<JobSpec> busy_jobs(uint32_t most_weight) {
  std::vector<JobSpec> jobs(between<size_t>(2, 5));
  for (JobSpec& job : jobs) {
    job = {.weight = between(1U, most_weight), .kernel = between(2, 100) * 100us, .starts = between(0, 200) * 1ms};
  }
  return jobs;
}

double worst_error(const std::vector<JobSpec>& jobs, const Simulation::Result& result) {
  double total = 0;
  for (const JobSpec& job : jobs) total += job.weight;
  double worst = 0;
  for (size_t i = 0; i < jobs.size(); ++i)
    worst = std::max(worst, std::abs(result.shares[i] - 100 * jobs[i].weight / total));
  return worst;
}

RC_GTEST_PROP(Scheduler, SharesConvergeAndTheDeviceStaysBusy, ()) {
  const std::vector<JobSpec> jobs = busy_jobs(1000);
  Simulation simulation(jobs);
  simulation.run(1s);
  const Simulation::Result result = simulation.run(5s);
  RC_ASSERT(worst_error(jobs, result) < 1.5);
  RC_ASSERT(result.wasted < 2.0);
}

RC_GTEST_PROP(Scheduler, NobodyStarvesAndNoMixLeavesTheDeviceIdle, ()) {
  std::vector<JobSpec> jobs = busy_jobs(kMaxWeight);
  for (JobSpec& job : jobs) {
    job.priority = static_cast<Priority>(between(0, 2));
    job.think = between(0, 1) * between(5, 50) * job.kernel / 4;
  }
  Simulation simulation(jobs);
  simulation.run(500ms);
  const Simulation::Result result = simulation.run(Scheduler::kMaxWait + 500ms);
  RC_ASSERT(*std::min_element(result.shares.begin(), result.shares.end()) > 0.0);
  RC_ASSERT(result.longest_hold <= Scheduler::kMaxWait + 1ms);
  // The exception is by design: a higher slice keeps the device through its short pauses.
  const auto pauses_briefly = [](const JobSpec& job) {
    return job.think > 0us && job.think < LoadEstimator::kShortPause;
  };
  if (std::none_of(jobs.begin(), jobs.end(), pauses_briefly)) RC_ASSERT(result.wasted < 5.0);
}

RC_GTEST_PROP(Scheduler, ASliceThatWasAwayHasNoCredit, ()) {
  const std::vector<JobSpec> jobs{{.weight = between(1U, 500U)}, {.weight = between(1U, 500U), .starts = 3s}};
  Simulation simulation(jobs);
  simulation.run(3s + 200ms);
  RC_ASSERT(worst_error(jobs, simulation.run(1s)) < 8.0);
}

RC_GTEST_PROP(Scheduler, OthersGoOnSoonAfterASliceStops, ()) {
  const Duration stops = 1s + between(0, 1000) * 100us;
  Simulation simulation({{.weight = 10'000, .priority = static_cast<Priority>(between(1, 2)), .stops = stops}, {}});
  simulation.run(stops + 70ms);
  RC_ASSERT(simulation.run(200ms).shares[1] > 99.0);
}

RC_GTEST_PROP(Scheduler, AFalseEntryHoldsNobodyForLong, ()) {
  Simulation simulation(std::vector<JobSpec>(1));
  simulation.run(100ms);
  const auto near_now = [&] { return simulation.now() + between(-100'000, 100'000) * 1us * between(0, 1000); };
  for (uint64_t slice = 1; slice < 9; ++slice) {
    simulation.strangers.push_back({slice, near_now(), near_now(), near_now(), near_now(), between(-9, 9) * 1e17,
                                    between(1U, kMaxWeight), static_cast<Priority>(between(0, 2)),
                                    static_cast<uint8_t>(between(0, 255)), between<uint16_t>(0, 100)});
  }
  RC_ASSERT(simulation.run(1s).longest_hold <= 2 * kEntryLifetime + 1ms);
}

TEST(Scheduler, ThirtyTwoSlicesGetTheirShares) {
  std::vector<JobSpec> jobs(32);
  for (size_t i = 0; i < jobs.size(); ++i) jobs[i] = {.weight = i % 2 == 0 ? 100U : 300U, .kernel = (1 + i % 5) * 1ms};
  Simulation simulation(jobs);
  simulation.run(2s);
  const Simulation::Result result = simulation.run(6s);
  EXPECT_LT(worst_error(jobs, result), 1);
  EXPECT_LT(result.wasted, 2);
}

TEST(Scheduler, HostBoundJobsThatFitTogetherAreLeftAlone) {
  const JobSpec light{.kernel = 200us, .think = 700us};
  std::vector<JobSpec> jobs(4, light);
  jobs[0].weight = 1000;
  const Simulation::Result result = Simulation(jobs).run(5s);
  EXPECT_EQ(result.shares[0], result.shares[1]);
  EXPECT_EQ(result.longest_hold, Duration{});
  EXPECT_EQ(result.strict, 0);
}

TEST(Scheduler, HostBoundJobsThatFillTheDeviceTogetherAreSeldomTried) {
  std::vector<JobSpec> jobs(6, {.kernel = 600us, .think = 700us});
  Simulation simulation(jobs);
  EXPECT_GT(simulation.run(500ms).longest_hold, Duration{});
  EXPECT_LT(simulation.run(10s).strict, 3);
}

RC_GTEST_PROP(Scheduler, HostBoundJobsThatTurnBusyComeToTakeTurns, ()) {
  std::vector<JobSpec> jobs = busy_jobs(1000);
  for (JobSpec& job : jobs) {
    job.think = between(2, 8) * job.kernel;
    job.thinks_until = between(500, 1500) * 1ms;
  }
  Simulation simulation(jobs);
  simulation.run(3s);
  RC_ASSERT(worst_error(jobs, simulation.run(3s)) < 3.0);
}

TEST(Scheduler, ATurnIsHandedOnBeforeTheDeviceRunsDry) {
  Simulation simulation({{.weight = 75, .kernel = 200us}, {.weight = 25, .kernel = 200us}});
  simulation.run(500ms);
  EXPECT_EQ(simulation.run(2s).wasted, 0);
}

TEST(Scheduler, AHostBoundJobGetsNoMoreThanItsWeightBesideABusyOne) {
  Simulation simulation({{.weight = 10, .kernel = 2ms, .think = 2ms}, {.weight = 90}});
  simulation.run(1s);
  EXPECT_LT(simulation.run(5s).shares[0], 15);
}

TEST(Scheduler, LowerPrioritiesShareTheFloor) {
  Simulation simulation({{.priority = Priority::kHigh}, {}, {.priority = Priority::kLow}});
  simulation.run(500ms);
  const Simulation::Result result = simulation.run(5s);
  EXPECT_GT(result.shares[0], 100 - 150 * Scheduler::kFloor);
  EXPECT_GT(std::min(result.shares[1], result.shares[2]), 1);
}

}  // namespace
}  // namespace gpuslice::testing
