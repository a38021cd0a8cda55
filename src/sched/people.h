// Shares between people: a user's share is divided among their slices that take turns, by weight.
#pragma once

#include <algorithm>
#include <span>

#include "sched/tunables.h"
#include "state/person_entry.h"

namespace gpuslice::sched {

/// The slice's weight among everyone's.
inline double weight_among_people(Time now, const PersonEntry& self, std::span<const PersonEntry> others,
                                  uint32_t share) {
  const auto counts = [&](const PersonEntry& other) {
    return other.user == self.user && other.priority == self.priority && other.slice != self.slice &&
           other.heartbeat > now - kPersonMemory;
  };
  double weights = self.weight;
  for (auto other = others.begin(); other != others.end(); ++other) {
    const auto is_sibling = [&](const PersonEntry& earlier) {
      return earlier.slice == other->slice && counts(earlier);
    };
    if (counts(*other) && std::none_of(others.begin(), other, is_sibling)) weights += other->weight;
  }
  return share * (self.weight / weights);
}

}  // namespace gpuslice::sched
