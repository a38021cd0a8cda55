// Handlers that tell SharedMemory of a call, around what a swappable slice does with it.
#pragma once

#include <bit>

#include "guest/nvidia/cuda/context_handlers.h"
#include "guest/nvidia/cuda/shared_memory.h"
#include "guest/nvidia/swap/handlers.h"

namespace gpuslice::guest::nvidia {

/// `kNote` is given the program's arguments once `Handler` has succeeded, and returns the call's result.
template <class Handler, auto kNote>
struct Noted {
  template <bool kPerThread, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    if (const CUresult failure = Handler::template call<kPerThread>(real, args...)) return failure;
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] { return kNote(SharedMemory::get(), args...); });
  }
};

/// For a call that lets go. It is noted first: once it is made, another thread may be given the same key.
template <class Handler, auto kNote>
struct NotedFirst {
  template <bool kPerThread, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    if (SharedMemory* shared = SharedMemory::if_used()) (shared->*kNote)(args...);
    return Handler::template call<kPerThread>(real, args...);
  }
};

struct Unchanged {
  template <bool, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    return real(args...);
  }
};

namespace note {

inline CUresult offered(SharedMemory& shared, CUipcMemHandle* handle, CUdeviceptr address) {
  return shared.note_export(*handle, address), CUDA_SUCCESS;
}

inline CUresult opened(SharedMemory& shared, const CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  if (shared.note_open(handle, *address)) return CUDA_SUCCESS;
  close_offered(driver.cuIpcCloseMemHandle, *address);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

// A pool's data for a pointer serves as an IPC handle does.
inline CUresult offered_from_pool(SharedMemory& shared, const CUmemPoolPtrExportData* data, CUdeviceptr address) {
  return shared.note_export(std::bit_cast<CUipcMemHandle>(*data), address), CUDA_SUCCESS;
}

inline CUresult opened_from_pool(SharedMemory& shared, const CUdeviceptr* address, CUmemoryPool /*pool*/,
                                 const CUmemPoolPtrExportData* data) {
  if (shared.note_open(std::bit_cast<CUipcMemHandle>(*data), *address)) return CUDA_SUCCESS;
  driver.cuMemFree_v2(*address);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

inline CUresult exported(SharedMemory& shared, void* made, Handle handle, CUmemAllocationHandleType type,
                         unsigned long long /*flags*/) {
  return shared.note_export(handle, type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? *static_cast<int*>(made) : -1),
         CUDA_SUCCESS;
}

inline CUresult imported(SharedMemory& shared, const Handle* handle, void* given, CUmemAllocationHandleType type) {
  const bool by_descriptor = type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return shared.note_import(*handle, by_descriptor ? static_cast<int>(reinterpret_cast<intptr_t>(given)) : -1),
         CUDA_SUCCESS;
}

inline CUresult mapped(SharedMemory& shared, CUdeviceptr address, size_t size, size_t /*offset*/, Handle handle,
                       unsigned long long /*flags*/) {
  if (shared.note_map(address, size, handle)) return CUDA_SUCCESS;
  driver.cuMemUnmap(address, size);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

inline CUresult retained(SharedMemory& shared, const Handle* handle, void* address) {
  return shared.note_retain(*handle, reinterpret_cast<CUdeviceptr>(address)), CUDA_SUCCESS;
}

}  // namespace note

struct ImportExternal {
  template <bool, class... Args>
  static CUresult call(Args... args) noexcept {
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] { return SharedMemory::get().import_external(args...); });
  }
};

using DestroyExternal = NotedFirst<Unchanged, &SharedMemory::note_destroy>;
using OfferShared = Noted<OfferMemory, note::offered>;
using OpenShared = Noted<Plain<open_offered>, note::opened>;
using OfferFromPool = Noted<Unchanged, note::offered_from_pool>;
using OpenFromPool = Noted<Unchanged, note::opened_from_pool>;
using CloseShared = NotedFirst<Plain<close_offered>, &SharedMemory::note_close>;
using ExportShared = Noted<FixHandle<1>, note::exported>;
using ImportShared = Noted<Unchanged, note::imported>;
using MapShared = Noted<MapHandle, note::mapped>;
using RetainShared = Noted<RetainHandle, note::retained>;
using UnmapShared = NotedFirst<Unmap, &SharedMemory::note_unmap>;
using ReleaseShared = NotedFirst<ReleaseHandle, &SharedMemory::note_release>;

}  // namespace gpuslice::guest::nvidia
