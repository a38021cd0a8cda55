// Caps on HSA devices. Work reaches those with no call that could be held, so a cap is a mask of
// compute units. Masks are made of pairs, because RDNA devices accept nothing finer.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "state/record.h"

namespace gpuslice {

/// One bit a unit: as many pairs as `cap` covers, from `first_pair` on and round to the start.
std::vector<uint32_t> unit_mask(const Device& device, uint32_t first_pair, Fraction cap);

/// Moves each mask of `record` to where it overlaps the others' masks least.
void place_masks(Record& record, std::span<const Record> others);

struct Unenforceable {
  /// "compute", "min-compute", "weight" or "priority".
  std::string_view setting;
  std::string cause;
};

std::optional<Unenforceable> unenforceable(const Device& device, Fraction cap, Fraction minimum, uint32_t weight,
                                           Priority priority);

}  // namespace gpuslice
