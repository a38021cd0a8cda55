#include "core/company.h"

#include <algorithm>
#include <numeric>

#include "core/demand.h"

namespace gpuslice {
namespace {

/// How long after its last work a slice is still expected back. A server's next request may be far off.
constexpr Duration kHigherMemory = 30s;
constexpr Duration kOtherMemory = 2s;

/// Clocks are read before files, so a seat can seem a little ahead of its reader.
bool within(Time now, Time then, Duration span) { return then > now - span && then < now + kSeatLifetime; }

}  // namespace

bool contends(const Seat& slice) {
  return slice.is(Seat::kSaturated) && (slice.is(Seat::kUnsure) || slice.density >= Demand::kDense * 100);
}

bool outranks(Time now, const Seat& process, Priority priority) {
  return process.priority > priority && within(now, process.heartbeat, kSeatLifetime) &&
         process.is(Seat::kActive | Seat::kWaiting);
}

double load(const Seat& seat) { return std::max(0.05, seat.density / 100.0); }

void merge(Seat& slice, const Seat& process) {
  if (process.is(Seat::kTurn) && (!slice.is(Seat::kTurn) || process.turn_since < slice.turn_since)) {
    slice.turn_since = process.turn_since;
  }
  // Density, and doubt about it, matter only in processes that are saturated.
  const auto counts = [](const Seat& seat) { return seat.is(Seat::kSaturated); };
  const bool unsure = (counts(slice) && slice.is(Seat::kUnsure)) || (counts(process) && process.is(Seat::kUnsure));
  slice.density = std::max<uint16_t>(counts(slice) ? slice.density : 0, counts(process) ? process.density : 0);
  slice.flags |= process.flags;
  slice.set(Seat::kUnsure, unsure);
  slice.active_since = std::min(slice.active_since, process.active_since);
  slice.virtual_time = std::max(slice.virtual_time, process.virtual_time);
}

void Company::gather(Time now, const Seat& self, std::span<const Seat> others) {
  siblings = {};
  higher_pauses = higher_near = rival_near = lower_near = false;
  std::array<int, 3> waiting{};
  Priority top = self.priority;
  others_load = 0;
  size_t count = 0;
  for (const Seat& seat : others.first(std::min(others.size(), rivals_.size()))) {
    const bool live = within(now, seat.heartbeat, kSeatLifetime);
    // A lower slice stops when we start, sooner than its seat can say.
    if (live && seat.is(Seat::kBusy) && seat.priority >= self.priority) others_load += load(seat);
    if (live && seat.is(Seat::kWaiting)) ++waiting.at(static_cast<size_t>(seat.priority));
    if (seat.slice == self.slice) {
      if (live && siblings.slice != 0) merge(siblings, seat);
      if (live && siblings.slice == 0) siblings = seat;
    } else if (seat.priority > self.priority) {
      higher_near |= within(now, seat.last_active, kHigherMemory);
      higher_pauses |= live && seat.is(Seat::kPauses);
      if (outranks(now, seat, self.priority)) top = std::max(top, seat.priority);
    } else if (seat.priority < self.priority) {
      lower_near |= live || within(now, seat.last_active, kOtherMemory);
    } else {
      rival_near |= live || within(now, seat.last_active, kOtherMemory);
      if (live) rivals_[count++] = seat;
    }
  }

  outranked = top > self.priority;
  floor_sharers = std::accumulate(waiting.begin(), waiting.begin() + static_cast<int>(top), 1);

  const std::span<Seat> seats(rivals_.data(), count);
  std::sort(seats.begin(), seats.end(), [](const Seat& a, const Seat& b) { return a.slice < b.slice; });
  rival_count_ = 0;
  for (const Seat& seat : seats) {
    if (rival_count_ != 0 && rivals_[rival_count_ - 1].slice == seat.slice) {
      merge(rivals_[rival_count_ - 1], seat);
    } else {
      rivals_[rival_count_++] = seat;
    }
  }
}

}  // namespace gpuslice
