#include "state/reservations.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_memory.h"
#include "state/ledger.h"

namespace gpuslice {

Held held_by(const LiveSlice& slice, size_t device) {
  try {
    const Ledger ledger = Ledger::snapshot(slice.ledger());
    const SwapUse swap = ledger.swap_use(device);
    const Bytes used = ledger.used(device);
    return {used - swap.swapped, used - swap.movable, swap.on_host};
  } catch (const Error&) {
    return {};
  }
}

Reservations::Reservations(std::span<const LiveSlice> slices, const Device& device) {
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind == SliceKind::kAdvert) add(slice, device);
  }
  advertised_ = fixed_;
  for (const LiveSlice& slice : slices) {
    const bool is_advertised = slice.record.kind == SliceKind::kPod && advertised_.count != 0;
    if (slice.record.kind != SliceKind::kAdvert && !is_advertised) add(slice, device);
  }
}

Reservations Reservations::in_force(std::span<const LiveSlice> slices, const Device& device) {
  Reservations reservations;
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind != SliceKind::kAdvert) reservations.add(slice, device);
  }
  return reservations;
}

void Reservations::add(const LiveSlice& slice, const Device& device) {
  const auto index = slice.record.find(device);
  if (!index || !slice.enclosing.empty() || (slice.record.kind == SliceKind::kPod && !slice.running)) return;
  const bool swappable = slice.swappable();
  add(slice.record.reservation(*index), swappable, swappable ? held_by(slice, *index).fixed : Bytes{});
}

void Reservations::add(Bytes limit, bool swappable, Bytes fixed) {
  fixed = swappable ? std::min(limit, std::max(fixed, kLeastFixed)) : limit;
  fixed_ += fixed;
  largest_movable_ = std::max(largest_movable_, limit - fixed);
}

Bytes Reservations::most(Bytes device_total, bool swappable) const {
  const Bytes unreserved = device_total - total();
  return swappable && unreserved >= kLeastFixed ? device_total - fixed_ : unreserved;
}

Bytes unreserved_host_memory(std::span<const LiveSlice> slices) {
  Bytes promised;
  for (const LiveSlice& slice : slices) {
    if (!slice.enclosing.empty() || !slice.swappable() || (slice.record.kind == SliceKind::kPod && !slice.running))
      continue;
    for (size_t i = 0; i < slice.record.device_count; ++i)
      promised += slice.record.devices()[i].limit.get() - held_by(slice, i).on_host;
  }
  return available_host_memory() - promised;
}

}  // namespace gpuslice
