// Minimums and the floor.
#include "scenarios.h"

namespace gpuslice::sim {
namespace {

TEST(Minimum, HoldsBelowABusySliceOnEveryDriver) {
  for (const Driver driver : kDrivers) {
    for (const double minimum : {0.1, 0.4, 0.9}) {
      const Result got = measure({{kShortKernels, kHigh}, {kLongKernels, kLow, 1, minimum}}, driver);
      EXPECT_NEAR(got[1].share, 100 * minimum, 2);
      EXPECT_GT(got.total(), 90);
    }
  }
}

TEST(Minimum, CostsAServerLittleMoreThanTheTimeItself) {
  const Service got = serve({{kRestlessServer, kHigh}, {kImageTraining, kLow, 100, 0.4}});
  EXPECT_LT(got.mean, 2.3);
  EXPECT_GT(got.keeps, 39);
}

TEST(Minimum, HoldsBelowAnEagerServer) {
  EXPECT_NEAR(measure({{kEagerDecoder, kHigh}, {kLongKernels, kLow, 100, 0.85}})[1].share, 85, 2);
}

TEST(Minimum, HoldsBesideAHeavierSliceAndLeavesNoDebt) {
  Simulation simulation({{kShortKernels, kNormal, 900}, {kLongKernels, kNormal, 100, 0.4}});
  EXPECT_NEAR(simulation.measure()[1].share, 40, 2);
  simulation[1].minimum = 0;
  EXPECT_NEAR(simulation.run(2s)[1].share, 10, 3);
}

TEST(Minimum, TimeThatItLeavesIdleGoesToTheOthers) {
  const Job light{4, 1ms, 4us, 20us, 1, 36ms, 36ms};
  EXPECT_GT(measure({{kShortKernels, kHigh}, {light, kLow, 100, 0.8}})[0].share, 85);
}

TEST(Minimum, IsDividedAmongASlicesProcesses) {
  const Spec process{.job = kLongKernels, .priority = kLow, .minimum = 0.3, .slice = 1};
  const Result got = measure({{kShortKernels, kHigh}, process, process, process, process});
  EXPECT_NEAR(got.total() - got[0].share, 30, 3);
}

TEST(Minimum, SeveralHoldAtOnce) {
  const Result got = measure({{kShortKernels, kHigh}, {kLongKernels, kNormal, 100, 0.5}, {kGraphs, kLow, 100, 0.25}});
  EXPECT_NEAR(got[1].share, 50, 3);
  EXPECT_NEAR(got[2].share, 25, 3);
}

TEST(Minimum, HoldsForAProcessThatCannotSeeWhatItGets) {
  for (const Driver driver : {Driver::kHonours, Driver::kIgnores}) {
    const Spec blind{.job = kImageTraining, .priority = kLow, .minimum = 0.2, .sees_presence = false};
    const Result got = measure({{kShortKernels, kHigh}, blind}, driver);
    EXPECT_GT(got[1].share, 19);
    EXPECT_GT(got[0].share, 60);
    EXPECT_GT(measure({{kEagerDecoder, kHigh}, {kLongKernels, kLow, 100, 0.8, 1, 0, {}, false}}, driver)[1].share, 78);
  }
}

TEST(Minimum, IsNotFarExceededByAProcessThatCannotSeeWhatItGets) {
  for (const Driver driver : {Driver::kHonours, Driver::kIgnores}) {
    for (const double minimum : {0.0, 0.4}) {
      const Spec blind{.job = kLongKernels, .priority = kLow, .minimum = minimum, .sees_presence = false};
      EXPECT_NEAR(measure({{{100, 2ms}, kHigh}, blind}, driver, 10s)[1].share, std::max(100 * minimum, 5.0), 4);
    }
  }
}

TEST(Floor, IsSharedByAllWhoAreOutranked) {
  for (const Driver driver : kDrivers) {
    const Spec low{kGraphs, kLow};
    const Result got = measure({{kShortKernels, kHigh}, {kGraphs}, low, low, low}, driver, 10s);
    EXPECT_NEAR(got.total() - got[0].share, 5, 1.2);
    for (const Outcome& each : got.processes) EXPECT_GT(each.share, 0.3);
  }
}

TEST(Floor, LongKernelsArePaidFor) {
  EXPECT_LT(measure({{kShortKernels, kHigh}, {{1, 100ms}, kLow}}, Driver::kIgnores, 10s)[1].share, 6.5);
}

TEST(Floor, ComesInSmallPieces) {
  EXPECT_LT(measure({{kShortKernels, kHigh}, {kImageTraining, kLow}}, Driver::kIgnores)[1].longest_hold, 350ms);
}

TEST(Floor, WorkThatWasQueuedBeforeIsNotPaidFor) {
  Simulation simulation({idle({kShortKernels, kHigh}), {{100, 2ms}, kLow}}, Driver::kIgnores);
  simulation.run(1s);
  simulation[0].state = Spec::kRunning;
  simulation.run(1s);
  EXPECT_NEAR(simulation.run(1500ms)[1].share, 5, 1.2);
}

}  // namespace
}  // namespace gpuslice::sim
