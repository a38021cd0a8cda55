#include "guest/nvidia/cuda/driver.h"

namespace gpuslice::guest::nvidia {

const Driver driver;

Placement place(CUdevice device) {
  Slice* slice = gpuslice_slice_3();
  CUuuid uuid{};
  if (slice == nullptr || driver.cuDeviceGetUuid(&uuid, device) != CUDA_SUCCESS) {
    throw Error("cannot tell which of the slice's devices CUDA device {} is", device);
  }
  const auto index = slice->find(Uuid::from_bytes(&uuid));
  if (!index) throw Error("GPU-{} is not in this slice", to_string(Uuid::from_bytes(&uuid)));
  return {*slice, *index};
}

Placement place(CUcontext context) {
  const DriverScope scope(context);
  CUdevice device = -1;
  driver.cuCtxGetDevice(&device);
  return place(device);
}

}  // namespace gpuslice::guest::nvidia
