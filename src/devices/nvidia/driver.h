// NVIDIA's driver, as the command line calls it.
#pragma once

#include <vector>

#include "base/device.h"
#include "devices/library.h"
#include "devices/nvidia/cuda_api.h"

namespace gpuslice::devices {

struct CudaDevice {
  CUdevice handle = 0;
  Device device;
};

/// Throws the driver's own text for a failure.
void check_cuda(const Library& cuda, CUresult result, std::string_view doing);

/// Starts the driver.
std::vector<CudaDevice> cuda_census(const Library& cuda);

}  // namespace gpuslice::devices
