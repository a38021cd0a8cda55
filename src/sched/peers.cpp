#include "sched/peers.h"

#include <algorithm>
#include <numeric>

#include "sched/load_estimator.h"

namespace gpuslice {
namespace {

/// How long after its last work a slice is still expected back. A server's next request may be far off.
constexpr Duration kHigherMemory = 30s;
constexpr Duration kOtherMemory = 2s;

/// Clocks are read before files, so an entry can seem a little ahead of its reader.
bool within(Time now, Time then, Duration span) { return then > now - span && then < now + kEntryLifetime; }

}  // namespace

bool contends(const SchedEntry& slice) {
  return slice.is(SchedEntry::kSaturated) &&
         (slice.is(SchedEntry::kUnsure) || slice.duty_cycle >= LoadEstimator::kDense * 100);
}

bool outranks(Time now, const SchedEntry& process, Priority priority) {
  return process.priority > priority && within(now, process.heartbeat, kEntryLifetime) &&
         process.is(SchedEntry::kActive | SchedEntry::kWaiting);
}

double load(const SchedEntry& entry) { return std::max(0.05, entry.duty_cycle / 100.0); }

void merge(SchedEntry& slice, const SchedEntry& process) {
  if (process.is(SchedEntry::kTurn) && (!slice.is(SchedEntry::kTurn) || process.turn_since < slice.turn_since)) {
    slice.turn_since = process.turn_since;
  }
  // Duty cycle, and doubt about it, matter only in processes that are saturated.
  const auto counts = [](const SchedEntry& entry) { return entry.is(SchedEntry::kSaturated); };
  const bool unsure =
      (counts(slice) && slice.is(SchedEntry::kUnsure)) || (counts(process) && process.is(SchedEntry::kUnsure));
  slice.duty_cycle = std::max<uint16_t>(counts(slice) ? slice.duty_cycle : 0, counts(process) ? process.duty_cycle : 0);
  slice.flags |= process.flags;
  slice.set(SchedEntry::kUnsure, unsure);
  slice.active_since = std::min(slice.active_since, process.active_since);
  slice.virtual_time = std::max(slice.virtual_time, process.virtual_time);
}

void Peers::gather(Time now, const SchedEntry& self, std::span<const SchedEntry> others) {
  siblings = {};
  higher_pauses = higher_near = rival_near = lower_near = false;
  std::array<int, 3> waiting{};
  Priority top = self.priority;
  others_load = 0;
  size_t count = 0;
  for (const SchedEntry& entry : others.first(std::min(others.size(), rivals_.size()))) {
    const bool live = within(now, entry.heartbeat, kEntryLifetime);
    // A lower slice stops when we start, sooner than its entry can say.
    if (live && entry.is(SchedEntry::kBusy) && entry.priority >= self.priority) others_load += load(entry);
    if (live && entry.is(SchedEntry::kWaiting)) ++waiting.at(static_cast<size_t>(entry.priority));
    if (entry.slice == self.slice) {
      if (live && siblings.slice != 0) merge(siblings, entry);
      if (live && siblings.slice == 0) siblings = entry;
    } else if (entry.priority > self.priority) {
      higher_near |= within(now, entry.last_active, kHigherMemory);
      higher_pauses |= live && entry.is(SchedEntry::kPauses);
      if (outranks(now, entry, self.priority)) top = std::max(top, entry.priority);
    } else if (entry.priority < self.priority) {
      lower_near |= live || within(now, entry.last_active, kOtherMemory);
    } else {
      rival_near |= live || within(now, entry.last_active, kOtherMemory);
      if (live) rivals_[count++] = entry;
    }
  }

  outranked = top > self.priority;
  floor_sharers = std::accumulate(waiting.begin(), waiting.begin() + static_cast<int>(top), 1);

  const std::span<SchedEntry> entries(rivals_.data(), count);
  std::sort(entries.begin(), entries.end(), [](const SchedEntry& a, const SchedEntry& b) { return a.slice < b.slice; });
  rival_count_ = 0;
  for (const SchedEntry& entry : entries) {
    if (rival_count_ != 0 && rivals_[rival_count_ - 1].slice == entry.slice) {
      merge(rivals_[rival_count_ - 1], entry);
    } else {
      rivals_[rival_count_++] = entry;
    }
  }
}

}  // namespace gpuslice
