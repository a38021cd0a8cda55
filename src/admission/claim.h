// Deciding without a lock, which a stopped process could hold. Announce, then look: of two who do so at once, at least
// one sees the other.
#pragma once

#include <functional>

#include "admission/survey.h"

namespace gpuslice::admission {

struct Transaction {
  /// What to claim beside these slices, if anything can be. `claimed` is the answer so far, or null; it is to be given
  /// again while no other is better.
  std::function<std::optional<Record>(std::span<const LiveSlice> slices, const Record* claimed)> decide;
  /// Writes it down, where others will see it.
  std::function<void(const Record& claimed)> commit;
  /// For when others may have gone ahead without seeing it.
  std::function<void()> undo;
  /// The ID of the slice around it, or zero.
  uint64_t parent = 0;
};

/// False if `decide` refused, at its last call, and no other command's claim was the cause. `survey` has just been
/// made, and leaves out a slice that is being changed.
bool settle(Survey survey, const Transaction& transaction);

}  // namespace gpuslice::admission
