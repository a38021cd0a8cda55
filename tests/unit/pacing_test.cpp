#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <memory>

#include "sched/backlog.h"
#include "sched/stall_watchdog.h"
#include "state/meter.h"

namespace gpuslice::sched {
namespace {

constexpr Time kStart{1h};

RC_GTEST_PROP(Meter, AGreedySliceGetsItsCapHoweverLongItWasIdle, ()) {
  const Fraction cap{*rc::gen::inRange<uint32_t>(1, 100) * 10'000};
  const Duration kernel = *rc::gen::inRange(1, 500) * 100us;
  Meter meter{};
  Time now = kStart;
  while (now < kStart + 60s) {
    now = std::max(now, meter.paid_until()) + kernel;
    meter.charge(now, kernel, cap);
  }
  RC_ASSERT(std::abs(ratio(meter.used(), now - kStart) - cap.value()) < 0.005);
}

TEST(Meter, DebtIsBoundedAndRecentUseFades) {
  Meter meter{};
  meter.charge(kStart, 1s, {1000});
  EXPECT_EQ(meter.paid_until(), kStart + Meter::kMaxDebt);
  EXPECT_DOUBLE_EQ(meter.recent_use(kStart + 1s, kLongAgo), 0.5);
  EXPECT_EQ(meter.recent_use(kStart + 3s, kLongAgo), 0);
}

TEST(Meter, OverlappingHoldsCountOnce) {
  Meter meter{};
  meter.add_held(kStart, kStart + 3s);
  meter.add_held(kStart + 1s, kStart + 2s);
  meter.add_held(kStart + 2s, kStart + 4s);
  EXPECT_EQ(meter.held(), 4s);
}

RC_GTEST_PROP(Backlog, LearnsTheLengthOfEachKindOfWork, ()) {
  const std::array lengths{*rc::gen::inRange(20, 200) * 1us, *rc::gen::inRange(2000, 20'000) * 1us};
  const auto costs = std::make_unique<CostTable>();
  Backlog backlog;
  Time now = kStart;
  for (size_t round = 0; round < 60; ++round) {
    const Duration length = lengths[round % 2];
    backlog.add(now, work_key(&lengths[round % 2], 1), *costs);
    backlog.close();
    for (int poll = 0; poll < 9; ++poll) backlog.advance(now += length / 10, 0, 1, *costs);
    backlog.advance(now += length / 10, 1, 1, *costs);
    RC_ASSERT(backlog.empty() && backlog.remaining() == Duration{});
  }
  for (const auto& length : lengths) RC_ASSERT(std::abs(ratio(costs->cost(work_key(&length, 1)), length) - 1) < 0.1);
}

TEST(Backlog, AFullRingHasNoRoom) {
  const auto costs = std::make_unique<CostTable>();
  Backlog backlog;
  for (int launch = 0; launch < 100; ++launch) {
    backlog.add(kStart, work_key(nullptr, 1), *costs);
    if (backlog.should_close(1us)) backlog.close();
  }
  EXPECT_EQ(backlog.remaining(), kForever);
  backlog.drain(kStart + 1s, 1, *costs);
  EXPECT_TRUE(backlog.empty());
}

TEST(StallWatchdog, AnyNumberOfLaunchesGetPastAStallInSeconds) {
  StallWatchdog watchdog;
  Duration stall{};
  for (int launch = 0; launch < 100'000; ++launch) {
    for (Duration held{}; !watchdog.lets_through(held, stall); held += 10ms) stall += 10ms;
  }
  EXPECT_LT(stall, 11 * kLeastPatience);
  EXPECT_TRUE(watchdog.exhausted());
}

TEST(StallWatchdog, WorkThatProvesMerelyLongIsWaitedFor) {
  StallWatchdog watchdog;
  EXPECT_FALSE(watchdog.lets_through(500ms, 3s));
  EXPECT_FALSE(watchdog.lets_through(510ms, {}));
  EXPECT_FALSE(watchdog.lets_through(4s, 4s));
  EXPECT_TRUE(watchdog.lets_through(6s, 6s));
}

}  // namespace
}  // namespace gpuslice::sched
