// A server beside training, and the time slices that keep it fast.
#include "scenarios.h"

namespace gpuslice::sim {
namespace {

constexpr Job kRestlessPrefill{.kernels = 130, .kernel = 90us, .launch = 20us};

TEST(Priority, ServersStayFastAndTrainingGoesOnWhicheverHasTheFlag) {
  const std::array<Service, 4> targets{{{1.15, 1.5, 30}, {1.4, 1.5, 50}, {1.4, 1.5, 78}, {1.4, 1.5, 52}}};
  for (const auto& [above, below] : {std::pair(kHigh, kNormal), std::pair(kNormal, kLow)}) {
    for (size_t i = 0; i < kPairs.size(); ++i) {
      const Service got = serve({{kPairs[i].first, above}, {kPairs[i].second, below}});
      EXPECT_LT(got.mean, targets[i].mean) << i;
      EXPECT_LT(got.p99, targets[i].p99) << i;
      EXPECT_GT(got.keeps, targets[i].keeps) << i;
    }
  }
}

TEST(Priority, AnEagerServerThatPausesBeatsTheBareDriver) {
  const Service got = serve({{kEagerServer, kHigh}, {kImageTraining}});
  EXPECT_LT(got.mean, 0.8 * serve({bare(kEagerServer), bare(kImageTraining)}).mean);
  EXPECT_GT(got.keeps, 45);
}

TEST(Priority, ALongRequestIsNotInterrupted) { EXPECT_LT(serve({{kPrefill, kHigh}, {kImageTraining}}).p99, 1.1); }

TEST(Priority, NorIsAVeryLongOneIfTheServerPauses) {
  const Job request{1, 40ms, 10us, 20us, 1, 100ms, 200ms};
  EXPECT_LT(serve({{request, kHigh}, {kImageTraining}}).mean, 1.015);
}

TEST(Priority, TheFloorDoesNotStallAServerThatNeverPauses) {
  for (const Job& server : {kRestlessPrefill, Job{.kernel = 1390us, .launch = 10us}, Job{1000, 1390us}}) {
    const Result got = measure({{server, kHigh}, {kImageTraining}}, Driver::kHonours, 20s);
    EXPECT_EQ(got[0].longest_hold, Duration{});
    EXPECT_NEAR(got[1].share, 5, 1);
  }
  EXPECT_LT(serve({{kRestlessPrefill, kHigh}, {kImageTraining}}).p99, 1.15);
}

TEST(Priority, TrainingThatCannotSeeWhatItGetsDoesNotStallAnEagerServer) {
  EXPECT_LT(serve({{kEagerDecoder, kHigh}, {.job = kImageTraining, .sees_presence = false}}).p99, 1.15);
}

TEST(Priority, AServerWaitsForOnlyOneOfManyLowerProcesses) {
  for (const Job& job : {kShortKernels, kLongKernels, kGraphs}) {
    for (const uint64_t slice : {0, 7}) {
      const Spec batch{.job = job, .priority = kLow, .slice = slice};
      const Service got = serve({{kProbeServer, kHigh}, batch, batch, batch});
      EXPECT_LT(got.p99, 1.35);
      EXPECT_GT(got.keeps, 92.5);
    }
  }
}

TEST(Priority, HostBoundJobsBelowAServerStillOverlap) {
  const Spec light{.job = {.kernels = 100, .kernel = 100us, .launch = 330us}, .priority = kLow};
  EXPECT_GT(serve({{kProbeServer, kHigh}, light, light}).keeps, 160);
}

TEST(Priority, AServerIsNoSlowerThanOnABareDriverThatIgnoresTimeSlices) {
  for (const Driver driver : {Driver::kIgnores, Driver::kNoTimeSlice}) {
    for (const auto& [server, training] : kPairs) {
      const Service got = serve({{server, kHigh}, {training, kLow}}, driver);
      const Service without = serve({bare(server), bare(training)}, driver);
      EXPECT_LT(got.mean, 1.02 * without.mean);
      EXPECT_LT(got.p99, 1.02 * without.p99);
      EXPECT_GT(got.keeps, 45);
    }
  }
}

TEST(Priority, WithNoTimeSliceLowerWorkIsHeldForARequest) {
  EXPECT_LT(serve({{kPrefill, kHigh}, {kShortKernels}}, Driver::kNoTimeSlice).mean, 1.25);
}

TEST(Priority, ABusyHigherSliceLeavesOnlyTheFloor) {
  for (const Driver driver : kDrivers) {
    const Result got = measure({{kShortKernels, kHigh, 1}, {kLongKernels, kNormal, kMaxWeight}}, driver);
    EXPECT_GT(got[0].share, 90);
    EXPECT_NEAR(got[1].share, 5, 0.7);
  }
}

TEST(Priority, ACappedHigherSliceLeavesTheRest) {
  for (const Driver driver : kDrivers) {
    const Result got = measure({{.job = kShortKernels, .priority = kHigh, .cap = 0.4}, {kLongKernels}}, driver);
    EXPECT_NEAR(got[0].share, 40, 2);
    EXPECT_GT(got[1].share, 53);
  }
}

TEST(TimeSlice, ALengthFollowsSettingsAndNeighbours) {
  Simulation simulation({{kProbeServer}, {kShortKernels}, idle({kProbeServer, kHigh})});
  const auto lengths_soon = [&] {
    simulation.run(100ms);
    return std::pair(simulation.time_slice(0), simulation.time_slice(1));
  };
  simulation.run(500ms);
  EXPECT_EQ(lengths_soon(), std::pair(kUsual, kUsual));
  simulation[0].priority = kHigh;
  EXPECT_EQ(lengths_soon(), std::pair(sched::kLongestTimeSlice, sched::kShortestTimeSlice));
  simulation[2].state = Spec::kRunning;  // an equal of the server's, which a long one would delay
  EXPECT_EQ(lengths_soon(), std::pair(kUsual, sched::kShortestTimeSlice));
  simulation[2].state = Spec::kDead;
  EXPECT_EQ(lengths_soon(), std::pair(sched::kLongestTimeSlice, sched::kShortestTimeSlice));
  simulation[0].state = Spec::kDead;
  EXPECT_EQ(lengths_soon().second, kUsual);
}

TEST(TimeSlice, ARareRequestFindsItShort) {
  EXPECT_LT(serve({{{1, 1ms, 10us, 20us, 1, 300ms, 900ms}, kHigh}, {kLongKernels}}).mean, 1.35);
}

TEST(TimeSlice, AJobAloneIsLeftAlone) {
  for (const Priority priority : {kHigh, kNormal}) {
    const Spec process{.job = kLongKernels, .priority = priority, .slice = 1};
    const Result got = measure({process, process});
    EXPECT_EQ(got[0].time_slice_changes + got[0].counted, 0);
  }
}

TEST(TimeSlice, AHeavierServerIsFasterAndAnEqualOneNoSlower) {
  for (const auto& [server, training] : kPairs) {
    const double without = serve({bare(server), bare(training)}).mean;
    EXPECT_LT(serve({{server}, {training}}).mean, 1.05 * without);
    if (server.kernels == 1) {
      EXPECT_LT(serve({{server, kNormal, 300}, {training}}).mean, 0.8 * without);
    }
  }
}

}  // namespace
}  // namespace gpuslice::sim
