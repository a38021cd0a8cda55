// The real CUDA driver, as the stand-in reaches it.
#pragma once

#include <optional>

#include "devices/nvidia/cuda_api.h"
#include "guest/slice.h"
#include "guest/stand_in.h"

namespace gpuslice::guest::nvidia {

inline void* driver_symbol(const char* name) noexcept { return real_symbol(GPUSLICE_REAL_CUDA, name); }

/// The calls that we make ourselves. Set when the stand-in is loaded.
struct Driver {
#define GPUSLICE_CALL(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(driver_symbol(#name))
  GPUSLICE_CALL(cuCtxDestroy_v2);
  GPUSLICE_CALL(cuCtxFromGreenCtx);
  GPUSLICE_CALL(cuCtxGetCurrent);
  GPUSLICE_CALL(cuCtxGetDevice);
  GPUSLICE_CALL(cuCtxGetFlags);
  GPUSLICE_CALL(cuCtxPopCurrent_v2);
  GPUSLICE_CALL(cuCtxPushCurrent_v2);
  GPUSLICE_CALL(cuCtxSetFlags);
  GPUSLICE_CALL(cuCtxSynchronize);
  GPUSLICE_CALL(cuDeviceGetAttribute);
  GPUSLICE_CALL(cuDeviceGetCount);
  GPUSLICE_CALL(cuDeviceGetDefaultMemPool);
  GPUSLICE_CALL(cuDeviceGetMemPool);
  GPUSLICE_CALL(cuDeviceGetUuid);
  GPUSLICE_CALL(cuDevicePrimaryCtxGetState);
  GPUSLICE_CALL(cuDevicePrimaryCtxRelease);
  GPUSLICE_CALL(cuDriverGetVersion);
  GPUSLICE_CALL(cuEventCreate);
  GPUSLICE_CALL(cuEventDestroy_v2);
  GPUSLICE_CALL(cuEventElapsedTime);
  GPUSLICE_CALL(cuEventQuery);
  GPUSLICE_CALL(cuEventRecord);
  GPUSLICE_CALL(cuFuncGetName);
  GPUSLICE_CALL(cuIpcCloseMemHandle);
  GPUSLICE_CALL(cuKernelGetName);
  GPUSLICE_CALL(cuMemAddressFree);
  GPUSLICE_CALL(cuMemAddressReserve);
  GPUSLICE_CALL(cuMemAlloc_v2);
  GPUSLICE_CALL(cuMemCreate);
  GPUSLICE_CALL(cuMemExportToShareableHandle);
  GPUSLICE_CALL(cuMemFree_v2);
  GPUSLICE_CALL(cuMemGetAddressRange_v2);
  GPUSLICE_CALL(cuMemGetAllocationPropertiesFromHandle);
  GPUSLICE_CALL(cuMemHostRegister_v2);
  GPUSLICE_CALL(cuMemHostUnregister);
  GPUSLICE_CALL(cuMemImportFromShareableHandle);
  GPUSLICE_CALL(cuMemMap);
  GPUSLICE_CALL(cuMemPoolGetAttribute);
  GPUSLICE_CALL(cuMemPoolTrimTo);
  GPUSLICE_CALL(cuMemRelease);
  GPUSLICE_CALL(cuMemSetAccess);
  GPUSLICE_CALL(cuMemUnmap);
  GPUSLICE_CALL(cuMemcpyDtoHAsync_v2);
  GPUSLICE_CALL(cuMemcpyHtoDAsync_v2);
  GPUSLICE_CALL(cuPointerGetAttribute);
  GPUSLICE_CALL(cuStreamBatchMemOp_v2);
  GPUSLICE_CALL(cuStreamCreate);
  GPUSLICE_CALL(cuStreamCreateWithPriority);
  GPUSLICE_CALL(cuStreamGetCtx);
  GPUSLICE_CALL(cuStreamGetId);
  GPUSLICE_CALL(cuStreamIsCapturing);
  GPUSLICE_CALL(cuStreamQuery);
  GPUSLICE_CALL(cuStreamSynchronize);
  GPUSLICE_CALL(cuStreamWaitEvent);
  GPUSLICE_CALL(cuThreadExchangeStreamCaptureMode);
#undef GPUSLICE_CALL
};

extern const Driver driver;

/// Lets this thread make calls in a context without spoiling a capture in global mode elsewhere.
class DriverScope {
 public:
  explicit DriverScope(CUcontext context) : pushed_(driver.cuCtxPushCurrent_v2(context) == CUDA_SUCCESS) {
    driver.cuThreadExchangeStreamCaptureMode(&mode_);
  }
  DriverScope(const DriverScope&) = delete;
  DriverScope& operator=(const DriverScope&) = delete;
  ~DriverScope() {
    driver.cuThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    if (pushed_) driver.cuCtxPopCurrent_v2(&popped);
  }

 private:
  bool pushed_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

inline CUcontext current_context() {
  CUcontext context = nullptr;
  driver.cuCtxGetCurrent(&context);
  return context;
}

/// Also true for the legacy stream while a stream that it would wait for is being captured.
inline bool capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Whether the driver has freed what was at this address.
inline bool is_freed(CUdeviceptr address) {
  unsigned type = 0;
  return driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) == CUDA_ERROR_INVALID_VALUE;
}

/// One of the slice's devices.
struct Placement {
  Slice& slice;
  size_t device;
};

/// Throws if the device is not the slice's.
Placement place(CUdevice device);
Placement place(CUcontext context);

}  // namespace gpuslice::guest::nvidia
