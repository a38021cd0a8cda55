#include "guest/nvidia/swap/swap.h"

#include "guest/nvidia/swap/handlers.h"

namespace gpuslice::guest::nvidia {
namespace {

void stop_mover() {
  if (Swap* swap = Swap::if_on()) swap->mover.stop();
}

void pin_range(uint64_t address, uint64_t size) noexcept {
  Swap* swap = Swap::if_on();
  guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
    if (swap == nullptr || (std::scoped_lock(swap->store.mutex), swap->store.chunks.within(address, size).empty()))
      return CUDA_SUCCESS;
    return resident([&] { return fix_range(*swap, address, size), CUDA_SUCCESS; });
  });
}

}  // namespace

Swap::Swap() : store(*gpuslice_slice_3()) { store.slice.pin_range = pin_range; }

void Swap::after_fork() {
  store.residency.abandon();
  exports.abandon();
}

void Swap::adopt_context(CUcontext context, CUdevice ordinal, size_t device) {
  if (const std::scoped_lock lock(store.mutex); store.route_of(context) != nullptr) return;
  int supported = 0;
  driver.cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, ordinal);
  if (supported == 0) throw Error("this GPU has no virtual memory management, so it cannot swap; run without --swap");
  const DriverScope scope(context);
  CUstream stream = nullptr;
  if (driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
    throw Error("cannot make a stream for swapping");

  const std::scoped_lock lock(store.mutex);
  if (store.route_of(context) == nullptr) store.routes.push_back({context, ordinal, device, stream});
  store.publish();
  // Registered after the driver's own handlers, so it runs before them.
  if (std::atexit(stop_mover) != 0) throw Error("cannot register an exit handler");
}

void Swap::lose_context(CUcontext context) {
  const std::scoped_lock lock(store.mutex);
  std::erase_if(store.routes, [&](const Route& route) { return route.context == context; });
  std::erase_if(store.captures, [&](const auto& capture) { return capture.second == context; });
  for (Chunk& chunk : store.chunks.all()) chunk.backing->lose_context(context);
  heaps.lose_context(context);
  store.publish();
}

}  // namespace gpuslice::guest::nvidia
