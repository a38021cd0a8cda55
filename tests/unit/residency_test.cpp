// The residency policy, run by simulated processes that move memory at a fixed rate.
#include "swap/residency.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "generators.h"

namespace gpuslice::testing {
namespace {

constexpr Duration kTick = 20ms;
constexpr Bytes kGiB{1024 * kMiB};
constexpr Bytes kPerTick = kGiB;

Bytes gib(uint64_t count) { return {count * kGiB.count}; }

struct Process {
  Bytes size;
  uint32_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  bool busy = true;
  bool stopped = false;

  Bytes resident;
  Time last_active = kLongAgo;
  Duration ran{};
  Duration longest_wait{};
  std::optional<std::string> refusal;
};

/// One device. Those who are whole and busy divide its time by weight.
class Machine {
 public:
  Machine(std::vector<Process> specs, Bytes room) : processes(std::move(specs)), room_(room) {
    for (size_t i = 0; i < processes.size(); ++i) {
      ResidencyEntry entry{
          .slice = i + 1, .weight = processes[i].weight, .priority = processes[i].priority, .part_count = 1};
      entry.name[0] = static_cast<char>('a' + i);
      policies_.emplace_back(entry);
    }
  }

  /// The part of the time that the device was in use.
  double run(Duration length) {
    Duration in_use{};
    for (Process& process : processes) process.ran = {};
    for (const Time end = now_ + length; now_ < end; now_ += kTick) {
      for (size_t i = 0; i < processes.size(); ++i) step(i);
      const auto runs = [](const Process& process) {
        return process.busy && !process.stopped && process.resident == process.size;
      };
      double weights = 0;
      for (const Process& process : processes) weights += runs(process) ? process.weight : 0;
      for (Process& process : processes) {
        if (!runs(process)) continue;
        process.ran += scale(kTick, process.weight / weights);
        if (process.last_active != kLongAgo)
          process.longest_wait = std::max(process.longest_wait, now_ - process.last_active);
        process.last_active = now_;
      }
      if (weights != 0) in_use += kTick;
    }
    return ratio(in_use, length);
  }

  [[nodiscard]] Bytes free() const {
    Bytes left = room_;
    for (const Process& process : processes) left = left - process.resident;
    return left;
  }

  std::vector<Process> processes;

 private:
  void step(size_t own) {
    Process& process = processes[own];
    if (process.stopped) return;
    std::vector<ResidencyEntry> others;
    for (size_t i = 0; i < processes.size(); ++i) {
      if (i != own) others.push_back(*Residency::as_it_counts(now_, policies_[i].entry(), true));
    }
    Residency& policy = policies_[own];
    ResidencyEntry::Part& part = policy.entry().part_array[0];
    part = {.resident = process.resident, .away = process.size - process.resident};
    const Duration cost = 2 * kTick * static_cast<int>(process.size.count / kPerTick.count);
    policy.observe(
        now_, others,
        {.waiting = process.busy && part.away.count != 0, .last_active = process.last_active, .switch_cost = cost});
    const FreeMemory measured{{}, free()};
    const Residency::Orders orders = policy.decide(now_, others, {&measured, 1});
    if (orders.refusal) process.refusal = orders.refusal;
    process.resident = process.resident - std::min(orders.verdict.move_out[0], kPerTick);
    if (orders.verdict.admitted()) process.resident += std::min({part.away, kPerTick, free() - orders.keep_free});
    part = {.resident = process.resident, .away = process.size - process.resident};
  }

  Bytes room_;
  Time now_{1h};
  std::vector<Residency> policies_;
};

RC_GTEST_PROP(Residency, BusySlicesThatFitOneAtATimeShareByWeightAndWasteLittle, ()) {
  std::vector<Process> specs(between<size_t>(2, 4));
  double total = 0;
  for (Process& spec : specs) total += (spec = {gib(between(5U, 8U)), between(100U, 300U)}).weight;
  Machine machine(specs, gib(9));
  machine.run(20s);
  const double in_use = machine.run(300s);
  RC_ASSERT(in_use > 0.9);
  for (const Process& process : machine.processes) {
    RC_ASSERT(std::abs(ratio(process.ran, 300s) / in_use - process.weight / total) < 0.04);
    RC_ASSERT(!process.refusal);
  }
}

RC_GTEST_PROP(Residency, NobodyStarvesInAnyMix, ()) {
  std::vector<Process> specs(between<size_t>(2, 5));
  for (Process& spec : specs)
    spec = {gib(between(1U, 8U)), between(1U, kMaxWeight), static_cast<Priority>(between(0, 2))};
  Machine machine(specs, gib(9));
  RC_ASSERT(machine.run(300s) > 0.85);
  // The floor's wait, and then a turn of each slice that was overdue first, all at the largest size.
  const Duration longest_turn = 2 * kTick * 8 * Residency::kTurnOverCost;
  const Duration bound = longest_turn * (Residency::kOverdueTurns + static_cast<int>(specs.size()));
  for (const Process& process : machine.processes) {
    RC_ASSERT(process.ran > 0s);
    RC_ASSERT(process.longest_wait < bound);
    RC_ASSERT(!process.refusal);
  }
}

RC_GTEST_PROP(Residency, WhatFitsTogetherNeverMoves, ()) {
  std::vector<Process> specs(between<size_t>(1, 6));
  Bytes room = kHeadroom;
  for (Process& spec : specs) room += (spec = {gib(between(1U, 8U)), between(1U, kMaxWeight)}).size;
  Machine machine(specs, room);
  machine.run(30s);
  for (const Process& process : machine.processes) RC_ASSERT(process.longest_wait == kTick);
}

RC_GTEST_PROP(Residency, TheIdleGoOutFirstAndOnlyAsFarAsNeeded, ()) {
  const Bytes wanted = gib(between(1U, 4U));
  Machine machine({{gib(4)}, {gib(4)}, {.size = wanted, .busy = false}}, gib(8) + kHeadroom);
  machine.run(1s);
  const auto idle = between<size_t>(0, 1);
  machine.processes[idle].busy = false;
  machine.run(5s);
  machine.processes[2].busy = true;
  machine.run(5s);
  RC_ASSERT(machine.processes[idle].resident == gib(4) - wanted);
  RC_ASSERT(machine.processes[1 - idle].longest_wait == kTick);
  RC_ASSERT(machine.processes[2].ran > 2s);
}

TEST(Residency, AHigherPriorityComesInAtOnceAndTheLowerKeepsAFloor) {
  Machine machine({{gib(4), kMaxWeight}, {gib(4), 1, Priority::kHigh, false}}, gib(5));
  machine.run(500ms);
  machine.processes[1].busy = true;
  machine.run(400ms);
  EXPECT_GT(machine.processes[1].ran, 100ms);
  machine.run(1000s);
  EXPECT_NEAR(ratio(machine.processes[0].ran, 1000s), 0.05, 0.01);
}

TEST(Residency, OthersMoveInAStoppedSlicesPlaceOrItIsNamed) {
  Machine machine({{gib(4)}, {gib(3)}, {.size = gib(3), .busy = false}, {.size = gib(6), .busy = false}}, gib(8));
  machine.run(1s);
  machine.processes[0].stopped = machine.processes[2].busy = machine.processes[3].busy = true;
  machine.run(Residency::kPatience);
  EXPECT_FALSE(machine.processes[3].refusal);
  machine.run(Residency::kSilence + 1s);
  EXPECT_GT(std::min(machine.processes[1].ran, machine.processes[2].ran), 200ms);
  EXPECT_NE(machine.processes[3].refusal.value_or("").find("slice a "), std::string::npos);
}

RC_GTEST_PROP(Allotment, MakesNoRoomTwiceForMemoryThatIsBeingAllocated, ()) {
  const Bytes piece = gib(between(1U, 3U));
  const Bytes rest = gib(between(0U, 3U));
  std::array<ResidencyEntry, 2> entries{
      {{.slice = 1, .part_count = 1}, {.slice = 2, .flags = ResidencyEntry::kWants, .part_count = 1}}};
  entries[0].part_array[0] = {.resident = gib(8)};
  // The piece has left what is free, and its entry has yet to say so.
  const std::array<FreeMemory, 1> free{{{{}, kHeadroom}}};
  entries[1].part_array[0] = {.away = piece + rest, .taking = piece};
  const Verdict during = allot(entries, free)[0];
  entries[1].part_array[0] = {.resident = piece, .away = rest};
  const Verdict after = allot(entries, free)[0];
  RC_ASSERT(during.move_out[0] == rest && after.move_out[0] == rest);
  RC_ASSERT(during.stand_by && !after.stand_by);
}

RC_GTEST_PROP(Allotment, NeverAdmitsMoreThanFitsNorMovesWhatItAdmits, ()) {
  const std::array<FreeMemory, 2> free{{{{{1}}, gib(between(0U, 9U))}, {{{2}}, gib(between(0U, 9U))}}};
  std::vector<ResidencyEntry> entries(between<size_t>(1, 8));
  for (int32_t pid = 0; ResidencyEntry & entry : entries) {
    entry = {.slice = between(1U, 5U), .pid = ++pid, .flags = between<uint8_t>(0, 7), .part_count = 2};
    entry.obstacle = between(0, 3) == 0 ? Obstacle::kWork : Obstacle::kNone;
    for (size_t i = 0; i < free.size(); ++i)
      entry.part_array[i] = {free[i].device, gib(between(0U, 4U)), gib(between(0U, 4U))};
  }
  const std::vector<Verdict> verdicts = allot(entries, free);
  for (size_t device = 0; device < free.size(); ++device) {
    Bytes coming;
    Bytes room = free[device].bytes;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Bytes out = verdicts[i].move_out[device];
      const bool can_move = entries[i].obstacle == Obstacle::kNone;
      RC_ASSERT(out <= (verdicts[i].admitted() && can_move ? Bytes{} : entries[i].part_array[device].resident));
      if (verdicts[i].admitted()) coming += entries[i].part_array[device].away;
      if (can_move) room += out;
    }
    RC_ASSERT(coming <= room);
  }
}

}  // namespace
}  // namespace gpuslice::testing
