#include "state/trace_ring.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

namespace gpuslice {
namespace {

TraceRing new_ring() {
  const std::string path = fmt::format("{}/gpuslice-ring-{}", testing::TempDir(), getpid());
  TraceRing ring = TraceRing::create(path);
  unlink(path.c_str());
  return ring;
}

TEST(TraceRing, AFullRingDropsAndCounts) {
  TraceRing ring = new_ring();
  for (size_t i = 0; i < TraceRing::kSlots + 5; ++i) ring.push({.value = static_cast<int64_t>(i)});
  EXPECT_EQ(ring.dropped(), 5);
  int64_t next = 0;
  while (const auto event = ring.pop(false)) ASSERT_EQ(event->value, next++);
  EXPECT_EQ(next, TraceRing::kSlots);
}

TEST(TraceRing, EveryEventOfEveryThreadArrivesInOrderOrIsCounted) {
  constexpr int64_t kEach = 60'000;
  TraceRing ring = new_ring();
  std::array<int64_t, 4> last{};
  std::vector<std::jthread> writers;
  for (size_t i = 0; i < last.size(); ++i) {
    writers.emplace_back([&ring, i] {
      for (int64_t n = 1; n <= kEach; ++n)
        ring.push({.device = static_cast<uint8_t>(i), .name = ring.name(std::to_string(n % 500)), .value = n});
    });
  }
  for (uint64_t arrived = 0; arrived + ring.dropped() < last.size() * kEach;) {
    const auto event = ring.pop(false);
    if (!event) continue;
    ++arrived;
    ASSERT_GT(event->value, std::exchange(last.at(event->device), event->value));
    ASSERT_EQ(ring.text(event->name), std::to_string(event->value % 500));
  }
}

TEST(TraceRing, ADamagedCountCostsOneLapAtMost) {
  const std::string path = fmt::format("{}/gpuslice-ring-{}", testing::TempDir(), getpid());
  TraceRing ring = TraceRing::create(path);
  constexpr off_t kCountOfPushes = 64;
  const uint64_t garbage = 10 * TraceRing::kSlots;
  ASSERT_TRUE(File::open(path, O_RDWR).write(bytes_of(garbage), kCountOfPushes));
  unlink(path.c_str());
  EXPECT_FALSE(ring.pop(true));
  EXPECT_EQ(ring.dropped(), TraceRing::kSlots);
  ring.push({.value = 7});
  EXPECT_EQ(ring.pop(false).value_or(TraceEvent{}).value, 7);
}

TEST(TraceRing, AForkedChildsEventsAreItsOwn) {
  TraceRing ring = new_ring();
  ring.push({});
  const pid_t child = fork();
  ring.push({.value = child == 0 ? 1 : 0});
  if (child == 0) _exit(0);
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  int count = 0;
  for (; const auto event = ring.pop(false); ++count) {
    EXPECT_EQ(event->process, event->value == 1 ? child : getpid());
    EXPECT_EQ(event->track, event->process);
  }
  EXPECT_EQ(count, 3);
}

TEST(TraceRing, AFullTableGivesNoNameAndKeepsTheOthers) {
  TraceRing ring = new_ring();
  const TraceName first = ring.name("first");
  int count = 0;
  while (ring.name(fmt::format("{:16000}", count)) != TraceName{}) ++count;
  EXPECT_GT(count, 300);
  EXPECT_EQ(ring.name("first"), first);
}

}  // namespace
}  // namespace gpuslice
