#include "guest/nvidia/swap/store.h"

#include <algorithm>

namespace gpuslice::guest::nvidia {

CUresult Store::settle(std::unique_lock<std::mutex>& lock, std::span<Chunk* const> fresh) {
  const size_t device = fresh.front()->device;
  Bytes size;
  for (const Chunk* chunk : fresh) size += {chunk->size};

  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (chunks.totals(device).swapped == size && !slice.suspended() && residency.ask_to_take(device, size, kHeadroom)) {
    const AllocatingAs in_hand({.waits = false});
    for (Chunk* chunk : fresh) {
      if ((result = chunks.bring_in(*chunk, nullptr)) != CUDA_SUCCESS) break;
    }
    publish();
    residency.announce(device, {});
  }
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  if (result != CUDA_SUCCESS) {
    access.shut();
    publish();
  }
  lock.unlock();
  const bool in = static_cast<bool>(AccessGuard(access, AccessKind::kAllocation));
  lock.lock();
  return in ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void Store::publish() {
  ResidencyClient::Holdings holdings{};
  for (size_t device = 0; device < slice.devices().size(); ++device) {
    SwapUse use = chunks.totals(device);
    if (route_to(device) == nullptr) use.movable = use.swapped;  // nothing can be copied without a context
    slice.report(device, use);
    holdings[device] = {use.movable - use.swapped, use.swapped};
  }
  residency.hold(holdings);
}

std::optional<size_t> Store::device_of(CUmemGenericAllocationHandle handle) {
  const std::scoped_lock lock(mutex);
  const Chunk* chunk = chunks.by_handle(handle);
  return chunk != nullptr ? std::optional(chunk->device) : std::nullopt;
}

const Route* Store::route_of(CUcontext context) const {
  const auto found =
      std::find_if(routes.begin(), routes.end(), [&](const Route& route) { return route.context == context; });
  return found != routes.end() ? &*found : nullptr;
}

const Route* Store::route_to(size_t device) const {
  const auto found =
      std::find_if(routes.begin(), routes.end(), [&](const Route& route) { return route.device == device; });
  return found != routes.end() ? &*found : nullptr;
}

}  // namespace gpuslice::guest::nvidia
