// Turns among slices of one priority.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "../unit/generators.h"
#include "scenarios.h"
#include "sched/people.h"

namespace gpuslice::sim {
namespace {

using testing::between;

double worst_error(const std::vector<Spec>& specs, const Result& result) {
  double total = 0;
  for (const Spec& spec : specs) total += spec.weight;
  double worst = 0;
  for (size_t i = 0; i < specs.size(); ++i)
    worst = std::max(worst, std::abs(result[i].share / result.total() - specs[i].weight / total));
  return 100 * worst;
}

RC_GTEST_PROP(Weights, SharesConvergeAndTheDeviceStaysBusy, ()) {
  std::vector<Spec> specs(between<size_t>(2, 5));
  for (Spec& spec : specs) spec = {{20, between(2, 100) * 100us}, kNormal, between(1U, 1000U)};
  const Result result = Simulation(specs, kDrivers.at(between(0, 2)), between(1U, 1000U)).measure(5s);
  RC_ASSERT(worst_error(specs, result) < 3.0);
  RC_ASSERT(result.total() > 95.0);
}

RC_GTEST_PROP(Weights, HoldWhateverTheSettingsAndJobsWereBefore, ()) {
  const std::array jobs{kImageServer, kRestlessServer, kEagerDecoder, kImageTraining, kGraphs};
  Simulation simulation({{jobs.at(between(0, 4)), kHigh}, {jobs.at(between(0, 4)), kLow}}, kDrivers.at(between(0, 2)),
                        between(1U, 1000U));
  simulation.run(3s);
  for (int changes = between(1, 6); changes > 0; --changes) {
    Spec& spec = simulation[between<size_t>(0, 1)];
    spec.priority = static_cast<Priority>(between(0, 2));
    spec.state = between(0, 1) == 0 ? Spec::kIdle : Spec::kRunning;
    simulation.run(between(1, 150) * 1ms);
  }
  for (const size_t process : {0, 1}) {
    simulation[process] = {kGraphs};
    simulation.run(between(1, 150) * 1ms);
  }
  simulation.run(2s);  // a job that was host-bound is probed again
  RC_ASSERT(std::abs(simulation.measure(2s)[0].share - 50) < 5.0);
}

TEST(Weights, TimeUsedAtAnotherPriorityIsNoDebt) {
  Simulation simulation({{kGraphs, kHigh}, {kGraphs, kLow}});
  simulation.run(10s);
  simulation[0].state = Spec::kIdle;
  simulation.run(300ms);
  simulation[1].priority = kHigh;
  simulation.run(100ms);
  simulation[0].state = Spec::kRunning;
  EXPECT_NEAR(simulation.measure(2s)[0].share, 50, 3);
}

TEST(Weights, HoldForAnyKernel) {
  for (const auto& [light, heavy] : {std::pair(kHugeKernels, kShortKernels), std::pair(kWaitsAfterEach, kHugeKernels),
                                     std::pair(kWaitsAfterEach, kWaitsAfterEach), std::pair(Job{1, 300ms}, kGraphs)}) {
    const std::vector<Spec> specs{{light, kNormal, 30}, {heavy, kNormal, 70}};
    EXPECT_LT(worst_error(specs, measure(specs, Driver::kHonours, 6s)), 2.5) << light.kernel.count();
  }
}

TEST(Weights, HoldForKernelsLongerThanALightSlicesTurn) {
  const std::vector<Spec> specs{{kHugeKernels, kNormal, 10}, {kHugeKernels}};
  EXPECT_LT(worst_error(specs, measure(specs, Driver::kIgnores, 8s)), 2);
}

TEST(Weights, HoldForAJobThatIsOnlyJustDense) {
  const std::vector<Spec> specs{{{1, 25us, 2us, 8us}, kNormal, 300}, {kShortKernels}};
  EXPECT_LT(worst_error(specs, measure(specs, Driver::kIgnores, 8s)), 3);
}

TEST(Weights, HoldForJobsThatSamplesMissInTheirTurns) {
  Simulation simulation({{kWaitsAfterEach, kNormal, 30}, {kWaitsAfterEach, kNormal, 70}});
  simulation.run(500ms);
  simulation[0].false_idleness = simulation[1].false_idleness = 0.5;
  EXPECT_GT(simulation.run(3s).total(), 75);
}

TEST(Weights, ATurnIsNotSlowedByTestsOfPresence) {
  const Outcome got = measure({{kWaitsAfterEach, kNormal, 30}, {kWaitsAfterEach, kNormal, 70}})[1];
  EXPECT_LT(got.presence_tests, got.samples / 20);
}

TEST(Weights, ThirtyTwoSlicesGetTheirShares) {
  std::vector<Spec> specs;
  for (uint32_t i = 0; i < 32; ++i) specs.push_back({{8, (1 + i % 5) * 1ms}, kNormal, i % 2 == 0 ? 100U : 300U});
  Simulation simulation(specs);
  simulation.run(2s);
  const Result result = simulation.run(4s);
  EXPECT_LT(worst_error(specs, result), 0.8);
  EXPECT_GT(result.total(), 95);
  EXPECT_LT(result[1].longest_hold, 1s);
}

TEST(Weights, ALightSlicesTurnsAreShort) {
  const Result got = measure({{kShortKernels, kNormal, 1000}, {kShortKernels, kNormal, 50}});
  EXPECT_LT(got[0].longest_hold, 30ms);
}

TEST(Weights, ASlicesProcessesShareOneWeight) {
  const Spec process{.job = kGraphs, .slice = 7};
  const Result got = measure({{kGraphs}, process, process, process, process});
  EXPECT_NEAR(got[0].share, 50, 2);
  EXPECT_LT(got.wasted, 0.5);
  for (const Outcome& each : got.processes) EXPECT_GT(each.share, 10);
}

TEST(Weights, ATurnIsHandedOnBeforeTheDeviceRunsDry) {
  EXPECT_LT(measure({{kShortKernels, kNormal, 75}, {kShortKernels, kNormal, 25}}).wasted, 0.15);
}

TEST(Weights, TimeThatASliceLeavesIdleGoesToTheOthers) {
  const Job with_gaps{40, 1ms, 4us, 8ms};
  EXPECT_LT(measure({{with_gaps, kNormal, 900}, {kShortKernels}}).wasted, 5);
}

TEST(Weights, ANewcomerHasNeitherCreditNorDebt) {
  Simulation simulation({idle({kGraphs}), idle({kGraphs}), {kGraphs, kNormal, 1}});
  simulation.run(1s);
  simulation[2].state = Spec::kIdle;
  simulation.run(200ms);
  simulation[0].state = Spec::kRunning;
  simulation.run(2s);
  simulation[1].state = Spec::kRunning;
  EXPECT_NEAR(simulation.measure(1s)[1].share, 50, 5);
  simulation[2].state = Spec::kRunning;
  EXPECT_LT(simulation.measure(2s)[2].longest_hold, 3s);
  simulation[2].weight = 100;
  EXPECT_NEAR(simulation.run(1s)[2].share, 33, 7);
}

TEST(Weights, ANewcomerIsRepaidForWorkThatWasQueuedBeforeIt) {
  const Spec process{.job = {1000, 1ms}, .slice = 7};
  for (const Driver driver : kDrivers) {
    Simulation simulation({idle({kGraphs}), process, process, process, process}, driver);
    simulation.run(100ms);
    simulation[0].state = Spec::kRunning;
    const double behind_queues = simulation.run(4s)[0].share;
    EXPECT_LT(behind_queues, 25);
    EXPECT_NEAR((behind_queues + simulation.run(4s)[0].share + simulation.run(4s)[0].share) / 3, 50, 3);
  }
}

TEST(Weights, AReturningSliceOwesNothingFromLongAgo) {
  Simulation simulation({{kGraphs}, {{1, 2s}}}, Driver::kIgnores);
  simulation[1].weight = 10;
  simulation.run(100ms);
  simulation[1].state = Spec::kIdle;
  simulation.run(7s);
  simulation[1] = {kGraphs, kNormal, 10};
  EXPECT_NEAR(simulation.measure(2s)[1].share, 9, 3);
}

TEST(Weights, APauseSavesUpNoCredit) {
  for (const Spec::State state : {Spec::kIdle, Spec::kStopped}) {
    Simulation simulation({{kGraphs}, {kGraphs}, {kGraphs}});
    simulation.run(1s);
    simulation[0].state = state;
    simulation.run(900ms);
    simulation[0].state = Spec::kRunning;
    EXPECT_LT(simulation.run(1s)[0].share, 43);
  }
}

TEST(Weights, SlicesThatLostSightOfEachOtherOweNothing) {
  Simulation simulation({{kGraphs, kNormal, 300}, {kGraphs}});
  simulation.run(1s);
  simulation.table_lost = true;
  simulation.run(3s);
  simulation.table_lost = false;
  EXPECT_NEAR(simulation.run(1s)[1].share, 25, 6);
}

TEST(HostBound, JobsThatFitTogetherAreLeftAlone) {
  const Result got = measure({{kHostBound}, {kHostBound}, {kHostBound, kNormal, 200}, {kHostBound, kNormal, 200}});
  EXPECT_GT(got.total(), 0.98 * measure(std::vector(4, bare(kHostBound))).total());
  EXPECT_LT(got[0].counted, 3);
}

TEST(HostBound, JobsThatFillTheDeviceTogetherAreSeldomProbed) {
  const Job job{.kernels = 10, .kernel = 150us, .launch = 300us};
  Simulation simulation({{job, kNormal, 50}, {job}, {job}, {job}, {job, kNormal, 400}});
  simulation.run(1s);
  const Result got = simulation.run(8s);
  EXPECT_GT(got.total(), 0.98 * measure(std::vector(5, bare(job))).total());
  EXPECT_LT(got[0].restarts, 3);
}

TEST(HostBound, AJobGetsNoMoreThanItsWeightBesideABusyOne) {
  const Job half{.kernel = 2ms, .think = 2ms};
  EXPECT_LT(measure({{half, kNormal, 5}, {kLongKernels, kNormal, 95}}, Driver::kIgnores)[0].share, 8);
}

TEST(HostBound, ALightWeightDoesNotCutItsProbeShort) {
  EXPECT_GT(measure({{kHostBound, kNormal, 1}, {kHugeKernels}}, Driver::kIgnores, 8s)[0].share, 0.45);
}

TEST(HostBound, JobsThatTurnBusyComeToTakeTurns) {
  const Job light{.kernels = 10, .kernel = 150us, .launch = 300us};
  Simulation simulation({{light, kNormal, 300}, {light}, {light}, {light}}, Driver::kIgnores);
  simulation.run(1s);
  for (size_t i = 0; i < 4; ++i) simulation[i].job = {100, 1ms};
  simulation.run(2200ms);
  EXPECT_NEAR(simulation.run(2s)[0].share, 50, 4);
}

TEST(HostBound, AfterALullAJobIsProbedAtOnce) {
  const Job light{.kernels = 10, .kernel = 150us, .launch = 300us};
  Simulation simulation({{light, kNormal, 300}, {light}, {light}, {light}}, Driver::kIgnores);
  simulation.run(500ms);
  for (size_t i = 0; i < 4; ++i) simulation[i].state = Spec::kIdle;
  simulation.run(300ms);
  for (size_t i = 0; i < 4; ++i) simulation[i] = {kGraphs, kNormal, simulation[i].weight};
  simulation.run(300ms);
  EXPECT_NEAR(simulation.run(1s)[0].share, 50, 6);
}

TEST(HostBound, BusyJobsThatTurnLightComeToOverlap) {
  Simulation simulation(std::vector<Spec>(4, {kGraphs}));
  simulation.run(1s);
  for (size_t i = 0; i < 4; ++i) simulation[i].job = kHostBound;
  simulation.run(2500ms);
  EXPECT_GT(simulation.run(8s).total(), 70);
}

TEST(HostBound, AJobThatTurnsLightStopsHoldingItsNeighbour) {
  for (const Job& training : {kImageTraining, kTransformerTraining, Job{900, 25us, 45us, 300us}}) {
    const double without = measure({bare(kEagerDecoder), bare(training)})[1].share;
    for (uint32_t seed = 1; seed <= 4; ++seed) {
      Simulation simulation({{kRestlessServer}, {training}}, Driver::kHonours, seed);
      simulation.run(1s);
      simulation[0].job = kEagerDecoder;
      simulation.run(1s);
      EXPECT_GT(simulation.run(2s)[1].share, 0.9 * without) << seed;
    }
  }
}

TEST(HostBound, AJobThatIsNearlyDenseDoesNotKeepStallingAnEqualServer) {
  for (const Job& server : {kImageServer, kEagerServer})
    EXPECT_LT(serve({{server}, {{900, 25us, 45us, 300us}}}).p99, 2);
}

TEST(People, AUsersShareIsDividedAmongTheirSlicesThatTakeTurns) {
  const Time now(1h);
  const PersonEntry self{1, now, 7, 300};
  const std::vector<PersonEntry> others{{1, now, 7, 300}, {2, now, 7}, {2, now, 7},
                                        {3, now - 1s, 7}, {4, now, 8}, {5, now, 7, 100, Priority::kLow}};
  EXPECT_DOUBLE_EQ(sched::weight_among_people(now, self, others, 200), 150);
}

TEST(HostBound, AFewLaunchesAtTheStartAreNoPartOfTheFirstProbe) {
  sched::LoadEstimator load;
  Time now;
  load.note_exclusive(now, sched::kProbe - 1ms, {});
  while (!load.saturated()) load.note_demand(now += 1ms, 1ms, true);
  while (load.unsure()) load.note_exclusive(now += 1ms, 1ms, 900us);
  EXPECT_NEAR(load.duty_cycle(), 0.9, 0.01);
}

TEST(HostBound, APauseDuringItsProbeDoesNotClearAJobForLong) {
  sched::LoadEstimator load;
  Time now;
  const auto until_probed = [&] {
    const Time began = now;
    while (!load.saturated() || !load.unsure()) load.note_demand(now += 1ms, 1ms, true);
    while (load.unsure()) load.note_exclusive(now, 1ms, {});
    return now - began;
  };
  until_probed();
  EXPECT_LT(until_probed(), 300ms);
  EXPECT_GT(until_probed(), 5s);
}

TEST(HostBound, TheTimeBetweenBurstsSaysNothingOfThem) {
  std::atomic<double> virtual_time{0};
  sched::Scheduler scheduler(1, virtual_time);
  Time now;
  for (int sample = 0; sample < 1000; ++sample) {
    const bool busy = sample % 50 < 10;
    scheduler.observe(now += 1ms, {.elapsed = 1ms, .busy_for = busy ? 1ms : 0ms, .busy = busy, .launched = busy});
    scheduler.decide(now, {}, {});
  }
  EXPECT_EQ(scheduler.entry().duty_cycle, 100);
}

TEST(HostBound, AStretchOnTheHostDoesNotEndAJobsTurns) {
  const Job training{.kernels = 40,
                     .kernel = 1ms,
                     .think = 1200us,
                     .steps_in_request = 1,
                     .shortest_pause = 8ms,
                     .longest_pause = 8ms};
  const std::vector<Spec> specs{{training, kNormal, 75}, {training, kNormal, 25}};
  EXPECT_LT(worst_error(specs, measure(specs, Driver::kIgnores, 10s)), 3);
}

}  // namespace
}  // namespace gpuslice::sim
