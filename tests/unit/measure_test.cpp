#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "measure/pattern.h"
#include "measure/statistics.h"

namespace gpuslice::measure {
namespace {

TEST(Statistics, KnownValues) {
  EXPECT_EQ(summarize({9, 1, 5}).median, 5);
  EXPECT_EQ(summarize({9, 1, 5, 2}).median, 3.5);
  EXPECT_EQ(summarize({0.5, 0.5, 0.5}).deviation, 0);
  EXPECT_EQ(summarize({0.1, 0.1, 0.1}).deviation, 0);
  EXPECT_DOUBLE_EQ(summarize({2, 4, 4, 4, 5, 5, 7, 9}).deviation, 2);
  EXPECT_DOUBLE_EQ(summarize({2, 4, 4, 4, 5, 5, 7, 9}).mean, 5);
  EXPECT_THROW(summarize({}), Error);
}

TEST(Statistics, ConcurrentQueues) {
  EXPECT_EQ(concurrent_queues(std::array{8.0, 8.0, 8.0, 8.0}), 1);
  EXPECT_EQ(concurrent_queues(std::array{8.0, 4.0, 2.0, 1.0}), 8);
  EXPECT_EQ(concurrent_queues(std::array{8.0, 3.0, 1.5, 0.7}), 8);
  EXPECT_EQ(concurrent_queues(std::array{8.0, 5.0, 2.19, 1.11}), 4);
}

RC_GTEST_PROP(Statistics, TheBalancedRateIsNearlyWhatTwoBusyDirectionsSumTo, ()) {
  const double in = *rc::gen::inRange(20, 40);
  const double out = *rc::gen::inRange(20, 40);
  const double alone = *rc::gen::inRange(40, static_cast<int>(in + out) + 1);
  const double found = balanced_rate([&](double there, double back) {
    const double together = std::min(there / in, back / out);
    return (there + back) / (together + (there + back - together * (in + out)) / alone);
  });
  RC_ASSERT(found <= (in + out) * 1.000001);
  RC_ASSERT(found >= (in + out) * 0.97);
}

TEST(Statistics, BalanceGainsNothingOnOneCopyEngine) {
  EXPECT_DOUBLE_EQ(balanced_rate([](double there, double back) { return (there + back) / (there / 20 + back / 20); }),
                   20);
}

RC_GTEST_PROP(Pattern, FindsTheOneByteThatChanged, ()) {
  const auto size = *rc::gen::inRange<size_t>(1, 5000);
  const auto place = *rc::gen::inRange<size_t>(0, size);
  const Pattern pattern(*rc::gen::arbitrary<bool>() ? std::optional(Word{1, 2, 3, 4}) : std::nullopt);
  const auto buffer = host_route()->allocate(kHost, kHost, size);
  pattern.fill(*buffer, size);
  RC_ASSERT(!pattern.first_difference(*buffer, size));
  RC_ASSERT(pattern.opposite().first_difference(*buffer, size).value_or(1) == 0U);
  std::array<std::byte, 1> byte{};
  buffer->get(place, byte);
  byte[0] ^= std::byte{0x10};
  buffer->put(place, byte);
  RC_ASSERT(pattern.first_difference(*buffer, size).value_or(size) == place);
}

TEST(Pattern, NoTwoPlacesHoldTheSameValue) {
  std::vector<uint32_t> values(9 * kMiB / sizeof(uint32_t));  // it is made in smaller pieces
  const std::span bytes = std::as_writable_bytes(std::span(values));
  const auto buffer = host_route()->allocate(kHost, kHost, bytes.size());
  Pattern(std::nullopt).fill(*buffer, bytes.size());
  buffer->get(0, bytes);
  std::ranges::sort(values);
  EXPECT_EQ(std::ranges::adjacent_find(values), values.end());
}

TEST(Pci, ReadsTheKernelsTopology) {
  const std::string root = fmt::format("{}/gpuslice-pci-{}", testing::TempDir(), getpid());
  const auto write = [&](const std::string& name, std::string_view text) {
    const std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  };
  write("/sys/devices/system/node/node0/distance", "10 32\n");
  write("/sys/devices/system/node/node8/distance", "32 10\n");
  write("/sys/class/kfd/kfd/topology/nodes/0/properties", "simd_count 0\nlocation_id 0\ndomain 0\n");
  write("/sys/class/kfd/kfd/topology/nodes/1/properties",
        "simd_count 4\nlocation_id 16640\ndomain 0\ndrm_render_minor 129\n");
  EXPECT_EQ(devices::numa_distance(0, 8, root), 32);
  EXPECT_EQ(devices::numa_distance(8, 8, root), 10);
  EXPECT_EQ(devices::numa_distance(3, 0, root), std::nullopt);
  EXPECT_EQ(devices::render_minor(devices::PciAddress::at(0, 0x41, 0), root), 129);
  EXPECT_EQ(devices::render_minor({}, root), std::nullopt);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace gpuslice::measure
