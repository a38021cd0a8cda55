#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <barrier>
#include <filesystem>
#include <thread>

#include "state/ledger.h"
#include "state/shared_table.h"

namespace gpuslice {
namespace {

struct Scratch {
  Scratch() { EXPECT_NE(mkdtemp(path.data()), nullptr); }
  ~Scratch() { std::filesystem::remove_all(path); }
  std::string path = ::testing::TempDir() + "gpuslice-XXXXXX";
};

/// Locks belong to open files, so each Ledger here stands for a process.
Ledger member(const std::string& path) {
  Ledger ledger = Ledger::open(path);
  ledger.open_account();
  return ledger;
}

RC_GTEST_PROP(Ledger, AgreesWithAPlainSumThroughChargesReleasesAndDeaths, ()) {
  const Scratch scratch;
  const std::string path = scratch.path + "/ledger";
  Ledger::create(path);
  constexpr Bytes kLimit{1000};
  std::array<std::optional<Ledger>, 4> members;
  std::array<uint64_t, 4> held{};
  for (int step = 0; step < 100; ++step) {
    const auto who = *rc::gen::element<size_t>(0, 1, 2, 3);
    const auto size = *rc::gen::element<uint64_t>(0, 1, 100, 333, 1000, 1001);
    const uint64_t total = held[0] + held[1] + held[2] + held[3];
    if (!members[who]) members[who] = member(path);
    if (size == 0) {
      members[who].reset();
      held[who] = 0;
    } else if (size <= held[who]) {
      members[who]->release(3, {size});
      held[who] -= size;
    } else {
      const bool fits = total + size <= kLimit.count;
      RC_ASSERT(members[who]->charge(3, {size}, kLimit) == fits);
      if (fits) held[who] += size;
    }
  }
  RC_ASSERT(Ledger::snapshot(path).used(3).count == held[0] + held[1] + held[2] + held[3]);
}

TEST(Ledger, OfManyWhoAskAtOnceExactlyOneWins) {
  const Scratch scratch;
  const std::string path = scratch.path + "/ledger";
  Ledger::create(path);
  constexpr int kRivals = 4;
  constexpr int kRounds = 1000;
  std::array<std::atomic<int>, kRounds> winners{};
  std::barrier together(kRivals);
  const auto race = [&] {
    Ledger ledger = member(path);
    for (std::atomic<int>& count : winners) {
      together.arrive_and_wait();
      const bool won = ledger.charge(0, {600}, Bytes{1024});
      count += won ? 1 : 0;
      together.arrive_and_wait();
      if (won) ledger.release(0, {600});
    }
  };
  std::array<std::thread, kRivals> threads;
  for (std::thread& thread : threads) thread = std::thread(race);
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(std::count(winners.begin(), winners.end(), 1), kRounds);
}

RC_GTEST_PROP(SharedTable, GarbageIsIgnoredAndMended, ()) {
  const Scratch scratch;
  const std::string path = turns_path(scratch.path, {});
  SharedTable<SchedEntry> first(path);
  SharedTable<SchedEntry> second(path);
  first.write({.slice = 1}, true);
  second.write({.slice = 2}, true);
  const auto garbage = *rc::gen::scale(20, rc::gen::arbitrary<std::vector<uint8_t>>());
  const File file = open_table_file(path);
  RC_ASSERT(ftruncate(file.fd(), 0) == 0 && file.write(std::as_bytes(std::span(garbage))));
  RC_ASSERT(first.read().empty());

  second.write({.slice = 2}, true);
  RC_ASSERT(first.read().size() == 1U && first.read().front().slice == 2U);
}

TEST(SharedTable, ARowInDoubtLastsAsLongAsItsWriter) {
  const Scratch scratch;
  const std::string path = turns_path(scratch.path, {});
  SharedTable<SchedEntry> reader(path);
  std::array<std::optional<SharedTable<SchedEntry>>, 3> writers;
  for (uint64_t i = 0; i < writers.size(); ++i) writers[i].emplace(path).write({.slice = i + 1}, false);
  writers[0].reset();
  writers[2].reset();
  const auto rows = reader.read_living([](const SchedEntry& row) { return row.slice != 3; });
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(std::pair(rows[0].slice, rows[1].slice), std::pair(uint64_t{2}, uint64_t{3}));
}

}  // namespace
}  // namespace gpuslice
