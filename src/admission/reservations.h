// What slices have reserved, of a device and of the host.
#pragma once

#include <vector>

#include "state/registry.h"

namespace gpuslice {

/// A swappable slice is taken to have at least this much that cannot move: a context and its modules.
constexpr Bytes kLeastFixed{640 * kMiB};

/// The reservations on one device. A slice inside another reserves nothing more.
class Reservations {
 public:
  Reservations() = default;
  Reservations(const std::vector<LiveSlice>& slices, const Uuid& device, const LiveSlice* except = nullptr);

  /// `fixed` is what a swappable slice already holds that cannot move.
  void add(Bytes limit, bool swappable, Bytes fixed = {});
  /// What cannot move, and room for the largest swappable slice.
  [[nodiscard]] Bytes total() const { return fixed_ + largest_movable_; }
  [[nodiscard]] Bytes fixed() const { return fixed_; }
  /// The part of that which is offered to Kubernetes.
  [[nodiscard]] Bytes advertised() const { return advertised_; }
  /// The largest limit that one more slice could have on a device of this size.
  [[nodiscard]] Bytes most(Bytes device_total, bool swappable) const;

 private:
  Bytes fixed_;
  Bytes advertised_;
  Bytes largest_movable_;
};

/// The figures, if a device cannot promise one more slice this minimum. `records` are those of outermost slices, and
/// the one with the ID `except` does not count.
std::optional<std::string> minimum_shortage(std::span<const Record> records, const Device& device, Fraction minimum,
                                            uint64_t except = 0);

/// The host's available memory, less what swappable slices have reserved and not yet taken.
Bytes unreserved_host_memory(const std::vector<LiveSlice>& slices);

}  // namespace gpuslice
