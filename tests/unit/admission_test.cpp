// The queue's rules, on a simulated clock: jobs of random sizes and lengths arrive at one device.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sched.h>

#include "admission/room.h"
#include "admission/two_threads.h"
#include "generators.h"

namespace gpuslice::admission {
namespace {

using testing::between;

constexpr Device kDevice{.total = {100}};

struct Job {
  Request request;
  int length = 0;
  std::optional<int> started;

  [[nodiscard]] bool runs_at(int tick) const { return started && tick < *started + length; }
};

std::vector<LiveSlice> running(const std::vector<Job>& jobs, int tick) {
  std::vector<LiveSlice> slices;
  for (const Job& job : jobs) {
    if (!job.runs_at(tick)) continue;
    Record record{.id = job.request.id, .device_count = 1, .arrived = job.request.arrived};
    record.device_array[0] = {kDevice, Setting(job.request.candidates[0].limit)};
    slices.push_back({{"", record.id}, record, true});
  }
  return slices;
}

RC_GTEST_PROP(Queue, NeverOverpromisesAndNoJobIsDelayedByLaterOnes, ()) {
  std::vector<Job> jobs(between<size_t>(2, 30));
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].request = {{.id = i + 1, .arrived = Time(1s * (i + 1)), .waits = 1},
                       {{kDevice, {between<uint64_t>(1, 100)}}}};
    jobs[i].length = between(1, 8);
  }
  for (int tick = 0; !std::ranges::all_of(jobs, [](const Job& job) { return job.started.has_value(); }); ++tick) {
    RC_ASSERT(tick < 1000);
    const std::vector<LiveSlice> slices = running(jobs, tick);
    UnreservedUse use([](const Device&) { return Bytes{}; });
    Room room(slices, 0, use);
    for (Job& job : std::span(jobs).first(std::min<size_t>(tick + 1, jobs.size()))) {
      if (!job.started && !room.queue(job.request, [] { return false; }).chosen.empty()) job.started = tick;
    }
    RC_ASSERT(Reservations(running(jobs, tick), kDevice).total() <= kDevice.total);
  }
  int earlier_end = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    RC_ASSERT(*jobs[i].started <= std::max(earlier_end, static_cast<int>(i)));
    earlier_end = std::max(earlier_end, *jobs[i].started + jobs[i].length);
  }
}

TEST(Durations, ReadAsPeopleWriteThem) {
  for (const auto& [text, length] : std::vector<std::pair<std::string, Duration>>{
           {"90s", 90s}, {" 10 Min ", 10min}, {"1.5h", 90min}, {"1h30m", 90min}, {"2 days", 48h}, {"1h0m", 1h}})
    EXPECT_EQ(parse_duration(text), length) << text;
  for (const char* text : {"", "10", "0s", "-1m", "5ms", "1:30", "9999999d", "h"})
    EXPECT_THROW(parse_duration(text), Error) << text;
  EXPECT_EQ(to_string(Duration(5400s)), "1h30m");
  EXPECT_EQ(to_string(Duration(1500ms)), "1.5s");
}

TEST(TwoThreads, TakeEachNumberOnceAndLeaveTheCallerItsCpus) {
  cpu_set_t before;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  constexpr int kRounds = 10'000;
  std::vector<int> calls(200);
  for (int round = 0; round < kRounds; ++round) in_two_threads(calls.size(), [&](size_t i) { ++calls[i]; });
  EXPECT_EQ(calls, std::vector(calls.size(), kRounds));
  cpu_set_t after;
  ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

}  // namespace
}  // namespace gpuslice::admission
