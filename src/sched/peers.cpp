#include "sched/peers.h"

#include <algorithm>
#include <array>

namespace gpuslice::sched {
namespace {

/// Clocks are read before files, so an entry can seem a little ahead of its reader.
bool within(Time now, Time then, Duration span) { return then > now - span && then < now + kEntryLifetime; }

/// Whether an earlier entry is busy in the same context.
bool counted_before(Time now, const SchedEntry& process, std::span<const SchedEntry> all) {
  return process.concurrent() && std::any_of(all.data(), &process, [&](const SchedEntry& earlier) {
           return earlier.slice == process.slice && earlier.is(SchedEntry::kBusy) && live(now, earlier);
         });
}

}  // namespace

bool live(Time now, const SchedEntry& process) { return within(now, process.heartbeat, kEntryLifetime); }

bool near(Time now, const SchedEntry& process) {
  return live(now, process) || within(now, process.last_active, kNeighbourMemory);
}

bool contends(const SchedEntry& process) {
  if (process.concurrent()) return false;
  return process.is(SchedEntry::kSaturated) && (process.is(SchedEntry::kUnsure) || process.duty_cycle >= kDense * 100);
}

double load(const SchedEntry& process) { return std::max<int>(process.duty_cycle, 1) / 100.0; }

Peers::Peers(Time now, const SchedEntry& self, std::span<const SchedEntry> others) {
  bool high_near = false;
  std::array<bool, 3> at_work{};
  for (const SchedEntry& other : others) {
    const bool sibling = other.slice == self.slice;
    const bool higher = !sibling && other.priority > self.priority;
    const bool lower = !sibling && other.priority < self.priority;
    const bool rival = !sibling && !higher && !lower;
    if (!near(now, other)) continue;
    higher_near |= higher;
    high_near |= other.priority == Priority::kHigh;
    rival_near |= rival;
    lower_near |= lower;
    if (rival && !(live(now, other) && contends(other))) heaviest_rival = std::max(heaviest_rival, other.weight);

    if (!live(now, other)) continue;
    const bool active = other.is(SchedEntry::kActive);
    higher_active |= higher && active;
    const bool in_turns = !higher && contends(other) && contends(self);
    always_overlapped |= !lower && other.is(SchedEntry::kSaturated) && !in_turns;
    higher_busy |= higher && other.is(SchedEntry::kBusy);
    higher_contends |= higher && contends(other);
    other_priority |= higher || lower;
    other_slice |= !sibling;
    any_active |= active;
    any_waiting |= other.is(SchedEntry::kWaiting);
    any_behind |= other.is(SchedEntry::kBehind);
    any_owed |= other.is(SchedEntry::kOwed);
    if (other.is(SchedEntry::kBusy) && other.concurrent() && sibling) {
      same_context_load += load(other);
    } else if (other.is(SchedEntry::kBusy) && !counted_before(now, other, others)) {
      (lower ? lower_load : other_load) += load(other);
    }
    if (sibling && other.has_work()) ++siblings_with_work;
    at_work.at(static_cast<size_t>(other.priority)) |= other.has_work();
  }
  floor_shared = high_near &&
                 at_work.at(static_cast<size_t>(self.priority == Priority::kLow ? Priority::kNormal : Priority::kLow));
}

}  // namespace gpuslice::sched
