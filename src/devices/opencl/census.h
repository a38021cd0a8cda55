// The OpenCL devices and their identities. Discovery and the layer must agree on these.
#pragma once

#include <CL/cl_icd.h>

#include <vector>

#include "core/device.h"

namespace gpuslice::devices {

struct OpenClDevice {
  cl_platform_id platform = nullptr;
  cl_device_id handle = nullptr;
  Device device;
};

/// Uses four of the table's calls: the platforms, the devices, and the information on each.
/// A device whose UUID is absent, zero or already taken on its platform gets one made from its names.
std::vector<OpenClDevice> opencl_census(const cl_icd_dispatch& cl);

}  // namespace gpuslice::devices
