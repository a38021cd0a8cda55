// Handlers for starting the driver, and for making and destroying contexts.
#pragma once

#include <tuple>

#include "guest/nvidia/cuda/driver.h"

namespace gpuslice::guest::nvidia {

/// Returns `result`. In a concurrent slice, it first says what one of MPS's own errors means.
CUresult explain_mps(CUresult result) noexcept;
CUresult initialise(CUresult (*real)(unsigned), unsigned flags) noexcept;
/// Whether a new context on the device may be used. If not, says why.
bool accept_context(CUcontext context, CUdevice device) noexcept;
CUresult retain_primary(CUresult (*real)(CUcontext*, CUdevice), CUcontext* context, CUdevice device) noexcept;
CUresult release_primary(CUresult (*real)(CUdevice), CUdevice device) noexcept;
CUresult destroy_context(CUresult (*real)(CUcontext), CUcontext context) noexcept;
CUresult destroy_context(CUresult (*real)(CUgreenCtx), CUgreenCtx green) noexcept;

/// A handler that is one plain function.
template <auto kFunction>
struct Plain {
  template <bool, class... Args>
  static CUresult call(Args... args) noexcept {
    return kFunction(args...);
  }
};

using Init = Plain<initialise>;
using RetainPrimary = Plain<retain_primary>;
using ReleasePrimary = Plain<release_primary>;

struct DestroyContext {
  template <bool, class Handle>
  static CUresult call(CUresult (*real)(Handle), Handle handle) noexcept {
    return destroy_context(real, handle);
  }
};

/// In every version the context comes first and the device last.
struct CreateContext {
  template <bool, class Real, class... Args>
  static CUresult call(Real real, CUcontext* context, Args... args) noexcept {
    const AllocatingAs for_context({.makes_context = true});
    if (const CUresult failure = real(context, args...)) return explain_mps(failure);
    if (accept_context(*context, std::get<sizeof...(Args) - 1>(std::tuple(args...)))) return CUDA_SUCCESS;
    driver.cuCtxDestroy_v2(*context);
    return CUDA_ERROR_NOT_SUPPORTED;
  }
};

}  // namespace gpuslice::guest::nvidia
