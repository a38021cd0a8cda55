// The program's own use of virtual memory management. It gets handles that outlast the physical memory.
#include "guest/nvidia/swap/handlers.h"

namespace gpuslice::guest::nvidia {

void fix_range(Swap& swap, CUdeviceptr address, size_t size) {
  Store& store = swap.store;
  const std::scoped_lock lock(store.mutex);
  for (const auto& [at, chunk] : store.chunks.within(address, size)) {
    if (chunk->handle) store.chunks.fix(*chunk);
  }
  store.publish();
}

Handle fix_handle(Swap& swap, Handle handle) {
  Store& store = swap.store;
  const std::scoped_lock lock(store.mutex);
  Chunk* chunk = store.chunks.by_handle(handle);
  if (chunk == nullptr) return handle;
  store.chunks.fix(*chunk);
  store.publish();
  return *chunk->handle;
}

CUresult create_handle(Swap& swap, decltype(&cuMemCreate) real, Handle* handle, size_t size,
                       const CUmemAllocationProp* properties, unsigned long long flags) {
  Store& store = swap.store;
  std::unique_lock lock(store.mutex);
  const bool plain = handle != nullptr && properties != nullptr && flags == 0 && size != 0 && size % (2 * kMiB) == 0 &&
                     properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                     properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE && properties->allocFlags.usage == 0;
  const auto route = std::find_if(store.routes.begin(), store.routes.end(),
                                  [&](const Route& each) { return plain && each.ordinal == properties->location.id; });
  if (route == store.routes.end()) {
    lock.unlock();
    return real(handle, size, properties, flags);
  }
  Chunk* chunk = store.chunks.add(route->device, *properties, size);
  if (chunk == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  if (const CUresult failure = store.settle(lock, {&chunk, 1})) {
    store.chunks.collect(*chunk);
    store.publish();
    return failure;
  }
  chunk->references = 1;
  *handle = Chunks::handle_of(*chunk);
  return CUDA_SUCCESS;
}

CUresult release_handle(Swap& swap, decltype(&cuMemRelease) real, Handle handle) {
  Store& store = swap.store;
  const std::scoped_lock lock(store.mutex);
  Chunk* chunk = store.chunks.by_handle(handle);
  if (chunk == nullptr) return real(handle);
  if (chunk->references == 0) return CUDA_ERROR_INVALID_VALUE;
  --chunk->references;
  store.chunks.collect(*chunk);
  store.publish();
  return CUDA_SUCCESS;
}

CUresult retain_handle(Swap& swap, decltype(&cuMemRetainAllocationHandle) real, Handle* handle, void* address) {
  // This failure is how libraries tell that memory came from cuMemAlloc.
  if (handle == nullptr || swap.heaps.find(reinterpret_cast<CUdeviceptr>(address))) return CUDA_ERROR_INVALID_VALUE;
  const std::scoped_lock lock(swap.store.mutex);
  const auto chunks = swap.store.chunks.within(reinterpret_cast<CUdeviceptr>(address), 1);
  if (chunks.empty()) return real(handle, address);
  ++chunks.front().second->references;
  *handle = Chunks::handle_of(*chunks.front().second);
  return CUDA_SUCCESS;
}

CUresult describe_handle(Swap& swap, decltype(&cuMemGetAllocationPropertiesFromHandle) real,
                         CUmemAllocationProp* properties, Handle handle) {
  const std::scoped_lock lock(swap.store.mutex);
  const Chunk* chunk = swap.store.chunks.by_handle(handle);
  if (chunk == nullptr) return real(properties, handle);
  if (properties == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *properties = chunk->properties;
  return CUDA_SUCCESS;
}

CUresult map_handle(Swap& swap, decltype(&cuMemMap) real, CUdeviceptr address, size_t size, size_t offset,
                    Handle handle, unsigned long long flags) {
  return resident([&] {
    const std::scoped_lock lock(swap.store.mutex);
    const AllocatingAs in_hand({.waits = false});
    Chunk* chunk = swap.store.chunks.by_handle(handle);
    const CUresult result = real(address, size, offset, chunk != nullptr ? *chunk->handle : handle, flags);
    if (result != CUDA_SUCCESS || chunk == nullptr) return result;
    swap.store.chunks.add_view(*chunk, address, size);
    if (offset != 0) swap.store.chunks.fix(*chunk);
    return result;
  });
}

CUresult unmap(Swap& swap, decltype(&cuMemUnmap) real, CUdeviceptr address, size_t size) {
  return resident([&] {
    const std::scoped_lock lock(swap.store.mutex);
    if (const CUresult failure = real(address, size)) return failure;
    swap.store.chunks.forget_views(address, size);
    swap.store.publish();
    return CUDA_SUCCESS;
  });
}

CUresult set_access(Swap& swap, decltype(&cuMemSetAccess) real, CUdeviceptr address, size_t size,
                    const CUmemAccessDesc* access, size_t count) {
  return resident([&] {
    if (const CUresult failure = real(address, size, access, count)) return failure;
    const std::scoped_lock lock(swap.store.mutex);
    swap.store.chunks.note_access(address, size, {access, count});
    return CUDA_SUCCESS;
  });
}

}  // namespace gpuslice::guest::nvidia
