// One reading of the state directory, for a decision.
#pragma once

#include "state/registry.h"

namespace gpuslice::admission {

/// The start of a claim's file. A record follows.
struct ClaimHead {
  static constexpr FormatTag kTag{{"gpuslice-cl"}, 1};
  static constexpr Duration kLongest = 8s;

  FormatTag tag = kTag;
  /// From then on it counts for nothing, so a command that is stopped holds up nobody.
  Time lapses_at;
  /// The ID of the slice around it, or zero.
  uint64_t parent = 0;
};

class Survey {
 public:
  /// It leaves out the slice and the claim with these IDs.
  explicit Survey(const std::string& state_dir, uint64_t own_slice = 0, uint64_t own_claim = 0);

  [[nodiscard]] std::span<const LiveSlice> slices() const { return std::span(all_).first(slice_count_); }
  /// With claims, as if they had been granted.
  [[nodiscard]] std::span<const LiveSlice> with_claims() const { return all_; }
  [[nodiscard]] std::span<const LiveSlice> with_claims_before(const Record& claim) const;

  /// Removes this user's ended slices, as many as it can quickly, and notes other users' so as to pass them over.
  void sweep() const;

 private:
  std::string state_dir_;
  /// The slices, then the claims from oldest to newest.
  std::vector<LiveSlice> all_;
  size_t slice_count_ = 0;
  std::vector<SliceDir> ended_;
  std::vector<uint64_t> known_ended_;
};

inline uint64_t parent_of(const LiveSlice& slice) { return slice.enclosing.empty() ? 0 : slice.enclosing.front().id; }

}  // namespace gpuslice::admission
