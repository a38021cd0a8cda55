// A user's concurrent slices are one context, so each one's `share` is that of all.
#include "scenarios.h"

namespace gpuslice::sim {
namespace {

constexpr Spec kConcurrent{.job = kLongKernels, .slice = SchedEntry::kConcurrent | 1000, .sees_presence = false};

Result beside_four(Spec neighbour, Driver driver) {
  return measure({neighbour, kConcurrent, kConcurrent, kConcurrent, kConcurrent}, driver);
}

TEST(Concurrent, ByThemselvesTheyAreNeverHeldAndDivideTheirTime) {
  const Result result = measure({kConcurrent, kConcurrent, kConcurrent, kConcurrent}, Driver::kNoTimeSlice);
  for (const Outcome& each : result.processes) {
    EXPECT_EQ(each.counted, 0);
    EXPECT_NEAR(each.charged, 25, 3);
  }
}

TEST(Concurrent, TheyTakeNoTurnsBesideAnEqual) {
  const Result result = beside_four({kLongKernels}, Driver::kNoTimeSlice);
  EXPECT_NEAR(result[0].share, 50, 6);
  for (size_t i = 1; i <= 4; ++i) EXPECT_LT(result[i].longest_hold, 100ms);
}

TEST(Concurrent, ANeighboursCapHolds) {
  for (const Driver driver : kDrivers)
    EXPECT_NEAR(beside_four({.job = kLongKernels, .cap = 0.3, .sees_presence = false}, driver)[0].share, 30, 3);
}

TEST(Concurrent, ANeighboursMinimumHolds) {
  for (const Driver driver : kDrivers) {
    for (const Priority priority : {kLow, kNormal})
      EXPECT_GT(beside_four({.job = kLongKernels, .priority = priority, .minimum = 0.7}, driver)[0].share, 66);
  }
}

}  // namespace
}  // namespace gpuslice::sim
