// Handlers for calls that report a device's size, and for managed memory.
#pragma once

#include <algorithm>
#include <limits>

#include "guest/nvidia/cuda/launch_handlers.h"
#include "guest/nvidia/cuda/managed.h"
#include "guest/nvidia/cuda/shared_memory.h"

namespace gpuslice::guest::nvidia {

/// The first versions of these calls report 32 bits.
template <class Size>
void lower_to(Size* value, Bytes most) {
  if (value != nullptr) *value = static_cast<Size>(std::min<uint64_t>(*value, most.count));
}

/// For a call that allocates, or says what could be allocated.
template <class Handler>
struct Settled {
  template <bool kPerThread, class... Args>
  static CUresult call(Args... args) noexcept {
    gpuslice_allocation_3()->refused_at = kLongAgo;
    ManagedMemory* managed = ManagedMemory::if_used();
    if (managed == nullptr || !managed->settle_pools(false)) return Handler::template call<kPerThread>(args...);
    // What a managed pool keeps would not stand in the way on a smaller GPU.
    const CUresult result = Handler::template call<kPerThread>(args...);
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    managed->settle_pools(true);
    return Handler::template call<kPerThread>(args...);
  }
};

struct TotalMemory {
  template <bool, class Size>
  static CUresult call(CUresult (*real)(Size*, CUdevice), Size* total, CUdevice device) noexcept {
    if (const CUresult failure = real(total, device)) return failure;
    return guarded(CUDA_ERROR_NOT_PERMITTED, [&] {
      const Placement at = place(device);
      if (const auto limit = at.slice.limit(at.device)) lower_to(total, *limit);
      return CUDA_SUCCESS;
    });
  }
};

struct MemoryInfo {
  template <bool, class Size>
  static CUresult call(CUresult (*real)(Size*, Size*), Size* free, Size* total) noexcept {
    if (const CUresult failure = real(free, total)) return failure;
    return guarded(CUDA_ERROR_NOT_PERMITTED, [&] {
      const Placement at = place(current_context());
      if (const auto limit = at.slice.limit(at.device)) {
        lower_to(total, *limit);
        if (free != nullptr && Swap::if_on() != nullptr) *free = std::numeric_limits<Size>::max();  // others make room
        lower_to(free, at.slice.available(at.device));
      }
      return CUDA_SUCCESS;
    });
  }
};

template <class Allocate>
CUresult allocate_managed(CUcontext context, CUmemoryPool pool, const CUdeviceptr* address, size_t size,
                          Allocate allocate) noexcept {
  if (context == nullptr || size == 0) return allocate();
  return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
    const Placement at = place(context);
    ManagedMemory& managed = ManagedMemory::get();
    ManagedMemory::Block block{pool, managed.reuse(pool, at.device, {size})};
    Charge rest(at.slice, at.device, Bytes{size} - block.charge.size());
    const CUresult result = rest ? allocate() : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
      managed.leave_to_pool(block);
      return result;
    }
    block.charge.absorb(rest);
    managed.add(*address, std::move(block));
    return result;
  });
}

struct AllocateManaged {
  template <bool, class Real>
  static CUresult call(Real real, CUdeviceptr* address, size_t size, unsigned flags) noexcept {
    return allocate_managed(current_context(), nullptr, address, size, [&] { return real(address, size, flags); });
  }
};

/// Nothing unless the slice is swappable and the call is its heaps' to answer.
template <class Ask>
Heaps::Answer ask_heaps(Ask ask) noexcept {
  Swap* swap = Swap::if_on();
  if (swap == nullptr) return std::nullopt;
  return guarded<Heaps::Answer>(CUDA_ERROR_OUT_OF_MEMORY, [&] { return ask(swap->heaps); });
}

struct AllocateFromPool {
  template <bool kPerThread, class Real>
  static CUresult call(Real real, CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) noexcept {
    if (const auto answer = ask_heaps([&](Heaps& heaps) {
          return pool != nullptr ? heaps.allocate_ordered(address, size, pool, or_default<kPerThread>(stream))
                                 : std::nullopt;
        }))
      return *answer;
    ManagedMemory* managed = ManagedMemory::if_used();
    CUcontext context = nullptr;
    if (managed != nullptr && managed->is_managed(pool))
      driver.cuStreamGetCtx(or_default<kPerThread>(stream), &context);
    const auto allocate = [&] {
      return allocate_managed(context, pool, address, size, [&] { return real(address, size, pool, stream); });
    };
    const CUresult result = allocate();
    // The driver would have taken back what the default pool keeps.
    const bool again =
        result == CUDA_ERROR_OUT_OF_MEMORY && ask_heaps([](Heaps& heaps) { return heaps.squeeze(), CUDA_SUCCESS; });
    return again ? allocate() : result;
  }
};

struct NotePool {
  static bool managed(const CUmemPoolProps* properties) {
    return properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
  }
  static bool managed(CUmemLocation* /*location*/, CUmemAllocationType type) {
    return type == CU_MEM_ALLOCATION_TYPE_MANAGED;
  }

  template <bool, class Real, class... Args>
  static CUresult call(Real real, CUmemoryPool* pool, Args... args) noexcept {
    if (const CUresult failure = real(pool, args...)) return failure;
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
      if (managed(args...)) ManagedMemory::get().note_pool(*pool);
      return CUDA_SUCCESS;
    });
  }
};

struct DestroyPool {
  template <bool, class Real>
  static CUresult call(Real real, CUmemoryPool pool) noexcept {
    const CUresult result = real(pool);
    if (ManagedMemory* managed = ManagedMemory::if_used(); managed != nullptr && result == CUDA_SUCCESS)
      managed->forget_pool(pool);
    return result;
  }
};

struct FreeMemory {
  template <bool kPerThread, class Real, class... Args>
  static CUresult call(Real real, CUdeviceptr address, Args... args) noexcept {
    if (SharedMemory* shared = SharedMemory::if_used()) shared->note_free(address);
    if (const auto answer =
            ask_heaps([&](Heaps& heaps) { return heaps.free(address, or_default<kPerThread>(args)...); }))
      return *answer;
    ManagedMemory* managed = ManagedMemory::if_used();
    if (managed == nullptr) return real(address, args...);
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
      // Taken out first: once it is freed, another thread may be given the same address.
      ManagedMemory::Block block = managed->take(address);
      const CUresult result = real(address, args...);
      if (result != CUDA_SUCCESS && block.charge) {
        managed->add(address, std::move(block));
      } else {
        managed->leave_to_pool(block);
      }
      return result;
    });
  }
};

}  // namespace gpuslice::guest::nvidia
