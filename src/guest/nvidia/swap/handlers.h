// Handlers for the calls that differ in a swappable slice. Elsewhere each goes straight to the driver.
#pragma once

#include "guest/nvidia/cuda/launch_handlers.h"

namespace gpuslice::guest::nvidia {

/// A handler that is one function of the Swap, the driver's function and the program's arguments.
template <auto kFunction>
struct Swapping {
  template <bool kPerThread, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    Swap* swap = Swap::if_on();
    if (swap == nullptr) return real(args...);
    const auto named = []<class T>(T argument) {
      if constexpr (std::is_same_v<T, CUstream>) return or_default<kPerThread>(argument);
      return argument;
    };
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] { return kFunction(*swap, real, named(args)...); });
  }
};

/// A call that looks at the memory behind an address.
struct Inspect {
  template <bool, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    return resident([&] { return real(args...); });
  }
};

/// Work in a stream that is not paced, but that must end before memory moves.
struct Transfer {
  template <bool kPerThread, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    if (Swap::if_on() == nullptr) return real(args...);
    return guarded(CUDA_ERROR_NOT_PERMITTED, [&] {
      Streams::get().find(or_default<kPerThread>(stream_among(args...)));
      return resident([&] { return real(args...); });
    });
  }
};

/// Fixes the chunks in a range, because someone outside the process is being told where they lie.
void fix_range(Swap& swap, CUdeviceptr address, size_t size);
/// Likewise for a handle of the program's; returns the driver's.
CUmemGenericAllocationHandle fix_handle(Swap& swap, CUmemGenericAllocationHandle handle);

template <size_t kAddress, size_t kSize>
struct FixRange {
  template <bool, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
      return resident([&] {
        const std::tuple all(args...);
        if (Swap* swap = Swap::if_on()) fix_range(*swap, (CUdeviceptr)std::get<kAddress>(all), std::get<kSize>(all));
        return real(args...);
      });
    });
  }
};

template <size_t kHandle>
struct FixHandle {
  template <bool, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
      return resident([&] {
        std::tuple all(args...);
        if (Swap* swap = Swap::if_on()) std::get<kHandle>(all) = fix_handle(*swap, std::get<kHandle>(all));
        return std::apply(real, all);
      });
    });
  }
};

#define GPUSLICE_SWAPPING(Handler, function, name, ...)          \
  CUresult function(Swap&, decltype(&::name) real, __VA_ARGS__); \
  using Handler = Swapping<function>

using Handle = CUmemGenericAllocationHandle;

// heap_handlers.cpp
GPUSLICE_SWAPPING(Allocate, allocate, cuMemAlloc_v2, CUdeviceptr*, size_t);
GPUSLICE_SWAPPING(AllocatePitch, allocate_pitch, cuMemAllocPitch_v2, CUdeviceptr*, size_t*, size_t, size_t, unsigned);
GPUSLICE_SWAPPING(AllocateOrdered, allocate_ordered, cuMemAllocAsync, CUdeviceptr*, size_t, CUstream);
GPUSLICE_SWAPPING(TrimPool, trim_pool, cuMemPoolTrimTo, CUmemoryPool, size_t);
GPUSLICE_SWAPPING(GetPoolAttribute, get_pool_attribute, cuMemPoolGetAttribute, CUmemoryPool, CUmemPool_attribute,
                  void*);
GPUSLICE_SWAPPING(SetPoolAttribute, set_pool_attribute, cuMemPoolSetAttribute, CUmemoryPool, CUmemPool_attribute,
                  void*);
GPUSLICE_SWAPPING(SetPoolAccess, set_pool_access, cuMemPoolSetAccess, CUmemoryPool, const CUmemAccessDesc*, size_t);
GPUSLICE_SWAPPING(EnablePeer, enable_peer, cuCtxEnablePeerAccess, CUcontext, unsigned);
GPUSLICE_SWAPPING(AddressRange, address_range, cuMemGetAddressRange_v2, CUdeviceptr*, size_t*, CUdeviceptr);
GPUSLICE_SWAPPING(GetPointerAttribute, get_pointer_attribute, cuPointerGetAttribute, void*, CUpointer_attribute,
                  CUdeviceptr);
GPUSLICE_SWAPPING(GetPointerAttributes, get_pointer_attributes, cuPointerGetAttributes, unsigned, CUpointer_attribute*,
                  void**, CUdeviceptr);
GPUSLICE_SWAPPING(SetPointerAttribute, set_pointer_attribute, cuPointerSetAttribute, const void*, CUpointer_attribute,
                  CUdeviceptr);
GPUSLICE_SWAPPING(OfferMemory, offer_memory, cuIpcGetMemHandle, CUipcMemHandle*, CUdeviceptr);
CUresult open_offered(decltype(&cuIpcOpenMemHandle_v2) real, CUdeviceptr* address, CUipcMemHandle handle,
                      unsigned flags) noexcept;
CUresult close_offered(decltype(&cuIpcCloseMemHandle) real, CUdeviceptr address) noexcept;

// handle_handlers.cpp
GPUSLICE_SWAPPING(CreateHandle, create_handle, cuMemCreate, Handle*, size_t, const CUmemAllocationProp*,
                  unsigned long long);
GPUSLICE_SWAPPING(ReleaseHandle, release_handle, cuMemRelease, Handle);
GPUSLICE_SWAPPING(RetainHandle, retain_handle, cuMemRetainAllocationHandle, Handle*, void*);
GPUSLICE_SWAPPING(DescribeHandle, describe_handle, cuMemGetAllocationPropertiesFromHandle, CUmemAllocationProp*,
                  Handle);
GPUSLICE_SWAPPING(MapHandle, map_handle, cuMemMap, CUdeviceptr, size_t, size_t, Handle, unsigned long long);
GPUSLICE_SWAPPING(Unmap, unmap, cuMemUnmap, CUdeviceptr, size_t);
GPUSLICE_SWAPPING(SetAccess, set_access, cuMemSetAccess, CUdeviceptr, size_t, const CUmemAccessDesc*, size_t);

#undef GPUSLICE_SWAPPING

}  // namespace gpuslice::guest::nvidia
