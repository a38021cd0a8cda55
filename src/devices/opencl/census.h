// The OpenCL devices and their identities. Discovery and the layer must agree on these.
#pragma once

#include <CL/cl_icd.h>

#include <vector>

#include "base/device.h"
#include "devices/library.h"

namespace gpuslice::devices {

struct OpenClDevice {
  cl_platform_id platform = nullptr;
  cl_device_id handle = nullptr;
  Device device;
  /// On top of HSA, the agent's other identity; see HsaAgent.
  Uuid alias;
};

template <class T>
T value_of(const cl_icd_dispatch& cl, cl_device_id device, cl_device_info parameter) {
  T value{};
  return cl.clGetDeviceInfo(device, parameter, sizeof value, &value, nullptr) == CL_SUCCESS ? value : T{};
}

bool has_extension(const cl_icd_dispatch& cl, cl_device_id device, std::string_view name);

/// Uses four of the table's calls: the platforms, the devices, and the information on each.
/// A device whose UUID is absent, zero or already taken on its platform gets one made from its names.
/// One that runs on top of HSA gets its agent's.
std::vector<OpenClDevice> opencl_census(const cl_icd_dispatch& cl);

/// For the command line: the loader that programs would find, which may be empty, and its calls for a census.
const Library& opencl_loader();
const cl_icd_dispatch& opencl_queries();

}  // namespace gpuslice::devices
