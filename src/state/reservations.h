// What slices have reserved, of a device and of the host.
#pragma once

#include <span>

#include "state/registry.h"

namespace gpuslice {

/// A swappable slice is taken to have at least this much that cannot move: a context and its modules.
constexpr Bytes kLeastFixed{640 * kMiB};

/// The reservations on one device.
class Reservations {
 public:
  Reservations() = default;
  /// What is closed to a new reservation. A slice inside another reserves nothing more.
  Reservations(std::span<const LiveSlice> slices, const Device& device);
  /// What is closed to slices with no limit: running pods' limits, and not all that is advertised to Kubernetes.
  static Reservations in_force(std::span<const LiveSlice> slices, const Device& device);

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
  void add(const LiveSlice& slice, const Device& device);

  Bytes fixed_;
  Bytes advertised_;
  Bytes largest_movable_;
};

/// Of a slice's memory on one of its devices. Zeros if its ledger cannot be read, which `ps` reports.
struct Held {
  Bytes resident;
  Bytes fixed;
  Bytes on_host;
};
Held held_by(const LiveSlice& slice, size_t device);

/// The host's available memory, less what swappable slices have reserved and not yet taken.
Bytes unreserved_host_memory(std::span<const LiveSlice> slices);

}  // namespace gpuslice
