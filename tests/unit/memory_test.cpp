// A swappable heap's ranges, and the host's memory.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <filesystem>
#include <fstream>
#include <span>

#include "base/host_memory.h"
#include "generators.h"
#include "guest/nvidia/swap/ranges.h"

namespace gpuslice::testing {
namespace {

using guest::nvidia::Ranges;

RC_GTEST_PROP(Ranges, NeverOverlapNorGiveOneStreamWhatAnotherMayStillUse, ()) {
  constexpr size_t kBlock = 64;
  constexpr Ranges::Bin kTaken = 99;
  Ranges ranges;
  ranges.add_block(0, kBlock);
  ranges.add_block(kBlock, kBlock);
  std::array<Ranges::Bin, 2 * kBlock> model{};
  std::vector<Ranges::Range> held;
  for (int round = 0; round < 300; ++round) {
    const auto bin = between<Ranges::Bin>(0, 2);
    const auto size = between<size_t>(1, 20);
    const int action = between(0, 9);
    if (action == 0 && bin != Ranges::kAnyone) {
      ranges.move_bin(bin, Ranges::kAnyone);
      std::replace(model.begin(), model.end(), bin, Ranges::kAnyone);
    } else if (action < 5 && !held.empty()) {
      std::swap(held[between<size_t>(0, held.size() - 1)], held.back());
      ranges.give_back(held.back().address, bin);
      std::fill_n(&model[held.back().address], held.back().size, bin);
      held.pop_back();
    } else if (const auto address = ranges.take(size, bin)) {
      RC_ASSERT(*address / kBlock == (*address + size - 1) / kBlock);
      for (Ranges::Bin& cell : std::span(&model[*address], size)) {
        RC_ASSERT(cell == bin || cell == Ranges::kAnyone);
        cell = kTaken;
      }
      held.push_back(*ranges.find(*address + size - 1));
    }
  }
  for (const auto& [range, emptied] : ranges.remove_unused(0, 8)) {
    RC_ASSERT(range.address % 8 + range.size % 8 == 0U);
    RC_ASSERT(std::count(&model[range.address], &model[range.address] + range.size, Ranges::kAnyone) ==
              static_cast<ptrdiff_t>(range.size));
  }
  for (const Ranges::Range& range : held) ranges.give_back(range.address, 1);
  for (const Ranges::Bin bin : {1, 2}) ranges.move_bin(bin, Ranges::kAnyone);
  ranges.remove_unused(0, 8);
  RC_ASSERT(ranges.blocks().empty());
  RC_ASSERT(ranges.held() + ranges.used() == 0U);
}

TEST(HostMemory, IsTheLeastOfTheMachinesAndEachControlGroups) {
  std::string root = ::testing::TempDir() + "gpuslice-XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  const auto write = [&](const std::string& path, const char* text) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  };
  write("/proc/meminfo", "MemTotal: 99 kB\nMemAvailable:    50 kB\n");
  write("/proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n");
  write("/sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_EQ(available_host_memory(root).count, 50 * 1024);
  write("/sys/fs/cgroup/outer/memory.max", "9000\n");
  write("/sys/fs/cgroup/outer/memory.current", "5000\n");
  write("/sys/fs/cgroup/outer/memory.stat", "anon 4000\ninactive_file 1000\n");
  EXPECT_EQ(available_host_memory(root).count, 5000);
  write("/sys/fs/cgroup/memory/old/memory.limit_in_bytes", "3000\n");
  write("/sys/fs/cgroup/memory/old/memory.usage_in_bytes", "3500\n");
  EXPECT_EQ(available_host_memory(root).count, 0);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace gpuslice::testing
