// Whose memory belongs on the devices, and who makes room. Every process works this out from the same
// entries, so they agree without a leader.
#pragma once

#include <span>
#include <vector>

#include "state/residency_entry.h"

namespace gpuslice {

/// What the driver says is free. A device that has no entry is taken to have room for everyone.
struct FreeMemory {
  Uuid device;
  Bytes bytes;
};

/// Kept free where possible, for page tables and for allocations made inside the driver.
constexpr Bytes kHeadroom{256 * kMiB};

/// What one entry is to do.
struct Verdict {
  enum class Standing {
    kOut,       ///< idle, or waiting for a turn
    kAdmitted,  ///< may bring its memory in as room appears
    kInGap,     ///< likewise, but ahead of one that does not fit yet, so it gets no turn
    kBlocked,   ///< cannot fit, even if everyone who can move does
  };

  Standing standing = Standing::kOut;
  /// When blocked: an entry that is in the way and cannot move; null if no move would help.
  const ResidencyEntry* blocker = nullptr;
  /// By the entry's parts.
  std::array<Bytes, kMaxDevices> move_out{};
  /// It may be asked for more once an allocation that is under way has ended.
  bool stand_by = false;

  [[nodiscard]] bool admitted() const { return standing == Standing::kAdmitted || standing == Standing::kInGap; }
};

/// One verdict for each entry.
std::vector<Verdict> allot(std::span<const ResidencyEntry> entries, std::span<const FreeMemory> free);

}  // namespace gpuslice
