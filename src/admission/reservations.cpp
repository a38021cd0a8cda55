#include "admission/reservations.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_memory.h"
#include "base/text.h"
#include "state/ledger.h"

namespace gpuslice {
namespace {

struct Held {
  Bytes fixed;
  Bytes on_host;
};

Held held_by(const LiveSlice& slice, size_t device) {
  try {
    const Ledger ledger = Ledger::snapshot(slice.dir.ledger());
    const SwapUse swap = ledger.swap_use(device);
    return {ledger.used(device) - swap.movable, swap.on_host};
  } catch (const Error&) {
    return {};  // `ps` reports the damage
  }
}

}  // namespace

Reservations::Reservations(const std::vector<LiveSlice>& slices, const Uuid& device, const LiveSlice* except) {
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind == SliceKind::kAdvert) advertised_ += slice.limit(device).value_or(Bytes{});
  }
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind == SliceKind::kPod && advertised_.count != 0) continue;
    const auto index = slice.record.find(device);
    if (!index || !slice.enclosing.empty() || &slice == except) continue;
    const bool swappable = slice.swappable();
    add(slice.record.devices()[*index].limit.get(), swappable, swappable ? held_by(slice, *index).fixed : Bytes{});
  }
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

std::optional<std::string> minimum_shortage(std::span<const Record> records, const Device& device, Fraction minimum,
                                            uint64_t except) {
  Fraction promised{0};
  for (const Record& record : records) {
    const auto index = record.find(device.uuid);
    if (index && record.id != except) promised.millionths += record.minimum_on(*index).millionths;
  }
  const Fraction left{kMostMinimums.millionths - std::min(promised, kMostMinimums).millionths};
  if (minimum <= left) return std::nullopt;
  return fmt::format("other slices have minimums of {} on {} ({}), and all may sum to {}, which leaves {}",
                     to_string(promised), device.id(), printable(device.name()), to_string(kMostMinimums),
                     to_string(left));
}

Bytes unreserved_host_memory(const std::vector<LiveSlice>& slices) {
  Bytes promised;
  for (const LiveSlice& slice : slices) {
    if (!slice.enclosing.empty() || !slice.swappable()) continue;
    for (size_t i = 0; i < slice.record.device_count; ++i)
      promised += slice.record.devices()[i].limit.get() - held_by(slice, i).on_host;
  }
  return available_host_memory() - promised;
}

}  // namespace gpuslice
