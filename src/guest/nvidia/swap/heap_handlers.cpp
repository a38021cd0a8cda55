// The calls that allocate from our heaps, and those that must see them as the driver's own.
#include "guest/nvidia/swap/handlers.h"

namespace gpuslice::guest::nvidia {
namespace {

/// Answers what the driver would say differently of virtual memory than of cuMemAlloc's.
bool describe(const Heaps::Found& found, CUpointer_attribute attribute, void* value) {
  if (value == nullptr) return false;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *static_cast<CUcontext*>(value) = found.context; return true;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *static_cast<CUdeviceptr*>(value) = found.range.address; return true;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *static_cast<size_t*>(value) = found.range.asked; return true;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: *static_cast<uint64_t*>(value) = found.range.serial; return true;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: *static_cast<CUmemoryPool*>(value) = found.pool; return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: *static_cast<int*>(value) = CU_MEM_HANDLE_TYPE_NONE; return true;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      *static_cast<int*>(value) = found.context != nullptr ? 1 : 0;
      return true;
    default: return false;
  }
}

/// The driver would answer for the padding and the free parts of our blocks. It is asked of this instead, where no
/// memory can be.
CUdeviceptr unless_unallocated(Swap& swap, CUdeviceptr address) {
  return swap.heaps.overruns(address, 1) ? 1 : address;
}

}  // namespace

CUresult allocate(Swap& swap, decltype(&cuMemAlloc_v2) real, CUdeviceptr* address, size_t size) {
  const Heaps::Answer answer = swap.heaps.allocate(address, size);
  return answer ? *answer : real(address, size);
}

CUresult allocate_pitch(Swap& swap, decltype(&cuMemAllocPitch_v2) real, CUdeviceptr* address, size_t* pitch,
                        size_t width, size_t height, unsigned element) {
  constexpr size_t kPitchUnit = 512;
  const size_t row = (width + kPitchUnit - 1) / kPitchUnit * kPitchUnit;
  size_t size = 0;
  const bool valid = pitch != nullptr && (element == 4 || element == 8 || element == 16) &&
                     !__builtin_mul_overflow(row, height, &size);
  const Heaps::Answer answer = valid ? swap.heaps.allocate(address, size) : std::nullopt;
  if (!answer) return real(address, pitch, width, height, element);
  *pitch = row;
  return *answer;
}

CUresult allocate_ordered(Swap& swap, decltype(&cuMemAllocAsync) real, CUdeviceptr* address, size_t size,
                          CUstream stream) {
  const Heaps::Answer answer = swap.heaps.allocate_ordered(address, size, nullptr, stream);
  return answer ? *answer : real(address, size, stream);
}

CUresult trim_pool(Swap& swap, decltype(&cuMemPoolTrimTo) real, CUmemoryPool pool, size_t keep) {
  if (const CUresult failure = real(pool, keep)) return failure;
  swap.heaps.trim(pool, keep);
  return CUDA_SUCCESS;
}

CUresult get_pool_attribute(Swap& swap, decltype(&cuMemPoolGetAttribute) real, CUmemoryPool pool,
                            CUmemPool_attribute attribute, void* value) {
  if (const CUresult failure = real(pool, attribute, value)) return failure;
  if (const uint64_t ours = swap.heaps.counter(pool, attribute)) *static_cast<cuuint64_t*>(value) += ours;
  return CUDA_SUCCESS;
}

CUresult set_pool_attribute(Swap& swap, decltype(&cuMemPoolSetAttribute) real, CUmemoryPool pool,
                            CUmemPool_attribute attribute, void* value) {
  if (const CUresult failure = real(pool, attribute, value)) return failure;
  swap.heaps.reset_counter(pool, attribute);
  return CUDA_SUCCESS;
}

CUresult set_pool_access(Swap& swap, decltype(&cuMemPoolSetAccess) real, CUmemoryPool pool,
                         const CUmemAccessDesc* access, size_t count) {
  return resident([&] {
    if (const CUresult failure = real(pool, access, count)) return failure;
    return swap.heaps.allow(nullptr, pool, {access, count});
  });
}

CUresult enable_peer(Swap& swap, decltype(&cuCtxEnablePeerAccess) real, CUcontext peer, unsigned flags) {
  return resident([&] {
    if (const CUresult failure = real(peer, flags)) return failure;
    CUdevice reader = 0;
    driver.cuCtxGetDevice(&reader);
    const CUmemAccessDesc access = full_access(reader);
    return swap.heaps.allow(peer, nullptr, {&access, 1});
  });
}

CUresult address_range(Swap& swap, decltype(&cuMemGetAddressRange_v2) real, CUdeviceptr* base, size_t* size,
                       CUdeviceptr address) {
  const auto found = swap.heaps.find(address);
  if (!found) return resident([&] { return real(base, size, unless_unallocated(swap, address)); });
  describe(*found, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, base);
  describe(*found, CU_POINTER_ATTRIBUTE_RANGE_SIZE, size);
  return CUDA_SUCCESS;
}

CUresult get_pointer_attribute(Swap& swap, decltype(&cuPointerGetAttribute) real, void* value,
                               CUpointer_attribute attribute, CUdeviceptr address) {
  return resident([&] {
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS) fix_range(swap, address, 1);
    const auto found = swap.heaps.find(address);
    return found && describe(*found, attribute, value) ? CUDA_SUCCESS
                                                       : real(value, attribute, unless_unallocated(swap, address));
  });
}

CUresult get_pointer_attributes(Swap& swap, decltype(&cuPointerGetAttributes) real, unsigned count,
                                CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  return resident([&] {
    if (const CUresult failure = real(count, attributes, values, unless_unallocated(swap, address))) return failure;
    const auto found = swap.heaps.find(address);
    for (unsigned i = 0; found && i < count; ++i) describe(*found, attributes[i], values[i]);
    return CUDA_SUCCESS;
  });
}

// The only attribute is SYNC_MEMOPS, which libraries set before they register memory with a network card.
// Virtual memory takes it only for a whole context.
CUresult set_pointer_attribute(Swap& swap, decltype(&cuPointerSetAttribute) real, const void* value,
                               CUpointer_attribute attribute, CUdeviceptr address) {
  return resident([&] {
    const auto found = swap.heaps.find(address);
    fix_range(swap, found ? found->range.address : address, found ? found->range.size : 1);
    const CUresult result = real(value, attribute, address);
    if (!found || result != CUDA_ERROR_NOT_SUPPORTED || driver.cuCtxSetFlags == nullptr) return result;
    unsigned flags = 0;
    driver.cuCtxGetFlags(&flags);
    return driver.cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS);
  });
}

CUresult offer_memory(Swap& swap, decltype(&cuIpcGetMemHandle) real, CUipcMemHandle* handle, CUdeviceptr address) {
  return resident([&] {
    const auto found = swap.heaps.find(address);
    return found ? swap.exports.offer(handle, *found) : real(handle, address);
  });
}

CUresult open_offered(decltype(&cuIpcOpenMemHandle_v2) real, CUdeviceptr* address, CUipcMemHandle handle,
                      unsigned flags) noexcept {
  if (!Imports::recognises(handle)) return real(address, handle, flags);
  return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] { return PerProcess<Imports>::get().open(address, handle); });
}

CUresult close_offered(decltype(&cuIpcCloseMemHandle) real, CUdeviceptr address) noexcept {
  Imports* imports = PerProcess<Imports>::peek();
  const std::optional<CUresult> answer = imports != nullptr ? imports->close(address) : std::nullopt;
  return answer ? *answer : real(address);
}

}  // namespace gpuslice::guest::nvidia
