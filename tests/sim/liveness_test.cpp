// Nobody waits for ever, and nobody queues work that would make others.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "../unit/generators.h"
#include "scenarios.h"

namespace gpuslice::sim {
namespace {

using testing::between;

RC_GTEST_PROP(Liveness, NobodyStarvesInAnyMix, ()) {
  std::vector<Spec> specs(between<size_t>(2, 5));
  for (Spec& spec : specs) {
    const Duration kernel = between(5, 100) * 100us;
    spec = {{between(1, 8), kernel, 4us, between(0, 1) * between(1, 20) * kernel / 4},
            static_cast<Priority>(between(0, 2)),
            between(1U, kMaxWeight),
            between(0, 1) * 0.15};
  }
  const Result result =
      Simulation(specs, kDrivers.at(between(0, 2)), between(1U, 1000U)).measure(sched::kMaxWait + 500ms);
  for (const Outcome& each : result.processes) {
    RC_ASSERT(each.share > 0.0);
    RC_ASSERT(each.longest_hold <= sched::kMaxWait + 2 * sched::kHeartbeat);
  }
}

TEST(Liveness, TheLightestSliceStillLaunches) {
  const Result got = measure({{kGraphs, kNormal, kMaxWeight}, {kLongKernels, kNormal, 1}}, Driver::kHonours, 8s);
  EXPECT_LT(got[1].longest_hold, sched::kMaxWait + 100ms);
  EXPECT_EQ(got[1].held_for, "weight");
}

TEST(Liveness, OthersGoOnSoonAfterASliceStopsOrDies) {
  for (const Spec::State state : {Spec::kStopped, Spec::kDead}) {
    for (const Spec& favoured :
         {Spec{kGraphs, kHigh}, Spec{kGraphs, kNormal, kMaxWeight}, Spec{kGraphs, kLow, 1, 0.95}}) {
      Simulation simulation({favoured, {kShortKernels}});
      simulation.run(1s);
      simulation[0].state = state;
      simulation.run(70ms);
      EXPECT_GT(simulation.run(200ms)[1].share, 99);
    }
  }
}

TEST(Liveness, AKernelThatRunsForSecondsDoesNotStopANeighbour) {
  Simulation simulation({{kShortKernels}, {kGraphs}});
  simulation.run(1s);
  simulation[1].job = {1, 2s};
  EXPECT_LT(simulation.run(3s)[0].longest_hold, 150ms);
}

TEST(Liveness, AProbeThatCannotHaveTheDeviceIsGivenUp) {
  const Result got = measure({{kEagerDecoder, kHigh}, {kGraphs, kLow, 75}, {kGraphs, kLow, 25}}, Driver::kIgnores);
  EXPECT_NEAR(got[1].share / got[2].share, 3, 0.4);
}

RC_GTEST_PROP(Liveness, AForgedEntryHoldsNobodyForLong, ()) {
  Simulation simulation({{kGraphs}});
  simulation.run(300ms);
  const auto near_now = [&] { return simulation.now() + between(-100'000, 100'000) * 1us * between(0, 1000); };
  for (uint64_t slice = 1; slice < 9; ++slice) {
    simulation.forged.push_back({slice, near_now(), near_now(), near_now(), near_now(), between(-9, 9) * 1e17,
                                 between(1U, kMaxWeight), static_cast<Priority>(between(0, 2)),
                                 static_cast<uint8_t>(between(0, 255)), between<uint16_t>(0, 100)});
  }
  RC_ASSERT(simulation.run(1s)[0].longest_hold <= 2 * (sched::kEntryLifetime + sched::kHeartbeat));
}

TEST(InFlight, IsBoundedWhereAHoldMayComeToBeNeeded) {
  const Job seconds_of_work{1000, 2ms};
  const auto most = [&](Priority own, uint32_t weight, std::optional<Priority> neighbours) {
    Simulation simulation({idle({seconds_of_work, own, weight}), {kProbeServer, neighbours.value_or(kNormal)}});
    if (!neighbours) simulation[1].state = Spec::kIdle;
    simulation.run(100ms);
    simulation[1].state = Spec::kIdle;
    simulation.run(500ms);
    simulation[0].state = Spec::kRunning;
    return simulation.run(500ms)[0].most_in_flight;
  };
  EXPECT_GT(most(kNormal, 100, std::nullopt), 1s);
  EXPECT_LT(most(kLow, 100, std::nullopt), 210ms);
  EXPECT_LT(most(kNormal, 50, std::nullopt), 210ms);
  for (const Priority neighbours : {kLow, kNormal, kHigh}) EXPECT_LT(most(kNormal, 100, neighbours), 210ms);
}

}  // namespace
}  // namespace gpuslice::sim
