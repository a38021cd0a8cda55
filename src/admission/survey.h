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
  /// It leaves out the slice with the ID `own_slice`.
  explicit Survey(std::string state_dir, uint64_t own_slice = 0);

  /// Reads only what is new, so a slice that has ended may still count. It leaves out the claim with that ID.
  void update(uint64_t own_claim = 0);
  /// After a change that adds no name to the state directory, and before its claim is removed. Others then read it all.
  void mark_change() const;

  [[nodiscard]] const std::string& state_dir() const { return state_dir_; }
  [[nodiscard]] uint64_t own_slice() const { return own_slice_; }
  /// All that the directory had at the last reading.
  [[nodiscard]] std::span<const std::string> names() const { return names_; }
  [[nodiscard]] std::span<const LiveSlice> slices() const { return with_claims().first(slice_count_); }
  /// With claims, as if they had been granted.
  [[nodiscard]] std::span<const LiveSlice> with_claims() const { return listing_.slices; }
  [[nodiscard]] std::span<const LiveSlice> with_claims_before(const Record& claim) const;

  /// Removes this user's ended slices, as many as it can quickly, and notes other users' so as to pass them over.
  void sweep() const;

 private:
  std::string state_dir_;
  uint64_t own_slice_;
  /// Its slices are followed by the claims, from oldest to newest.
  Listing listing_;
  size_t slice_count_ = 0;
  std::vector<std::string> names_;
  std::vector<std::string> marks_;
  /// IDs, sorted: of other users' ended slices; and of those with all that have been read.
  std::vector<uint64_t> noted_;
  std::vector<uint64_t> read_;
};

inline uint64_t parent_of(const LiveSlice& slice) { return slice.enclosing.empty() ? 0 : slice.enclosing.front().id; }

}  // namespace gpuslice::admission
