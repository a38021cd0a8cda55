// The HSA agents and memory pools as the slice sees them.
#pragma once

#include <optional>

#include "devices/hsa/census.h"
#include "guest/slice.h"

namespace gpuslice::guest::hsa {

/// Called when the runtime starts, before any handler. Throws if the agents cannot be identified.
void take_census(const devices::HsaCalls& calls);

const devices::HsaCalls& calls();
/// Throws if the slice's files cannot be used.
Slice& slice();

/// Whose an agent or a pool is. With neither member set, it is the host's, or not valid.
struct Owner {
  std::optional<size_t> device;
  bool hidden = false;
};

Owner owner_of(hsa_agent_t agent);
/// A pool and the region that it is have the same handle.
Owner owner_of_pool(uint64_t handle);

}  // namespace gpuslice::guest::hsa
