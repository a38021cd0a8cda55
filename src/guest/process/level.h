#pragma once

#include <array>

#include "base/posix.h"
#include "state/ledger.h"
#include "state/record.h"

namespace gpuslice::guest {

/// This process's slice, or one that encloses it. Everything is charged to each of them.
struct Level {
  Mapping mapping;
  Ledger ledger;
  /// Where each of this process's devices is in the record and the ledger.
  std::array<size_t, kMaxDevices> index{};

  [[nodiscard]] const Record& record() const { return *mapping.as<const Record>(); }
  [[nodiscard]] Fraction cap(size_t device) const { return record().cap_on(index[device]); }
  [[nodiscard]] Fraction minimum(size_t device) const { return record().minimum_on(index[device]); }
  [[nodiscard]] SharedBlock in_ledger(SharedBlock block) const { return block.device = index[block.device], block; }
  [[nodiscard]] Meter& meter(size_t device) const { return ledger.meter(index[device]); }
  void note_held(size_t device, Time from, Time to) const {
    meter(device).add_held(from, to);
    ledger.active_at() = to;
  }
  [[nodiscard]] std::optional<Bytes> limit(size_t device) const {
    const Bytes bytes = record().device_array[index[device]].limit.get();
    return bytes.count != 0 ? std::optional(bytes) : std::nullopt;
  }
};

}  // namespace gpuslice::guest
