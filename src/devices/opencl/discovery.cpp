#include "devices/inventory.h"
#include "devices/library.h"
#include "devices/opencl/census.h"
#include "devices/opencl/layer_support.h"

namespace gpuslice::devices {

void add_opencl_devices(Inventory& inventory) {
  const Library loader("libOpenCL.so.1");
  if (!loader) return;
  // The CUDA toolkit's loader often hides the distribution's, which does support layers.
  if (!supports_layers(loader.path().c_str())) {
    for (const char* path :
         {GPUSLICE_SYSTEM_LIBDIR "/libOpenCL.so.1", "/usr/lib64/libOpenCL.so.1", "/usr/lib/libOpenCL.so.1"}) {
      if (inventory.opencl_loader.empty() && supports_layers(path)) inventory.opencl_loader = path;
    }
  }
  cl_icd_dispatch cl{};
  cl.clGetPlatformIDs = GPUSLICE_FIND(loader, clGetPlatformIDs);
  cl.clGetPlatformInfo = GPUSLICE_FIND(loader, clGetPlatformInfo);
  cl.clGetDeviceIDs = GPUSLICE_FIND(loader, clGetDeviceIDs);
  cl.clGetDeviceInfo = GPUSLICE_FIND(loader, clGetDeviceInfo);
  for (const OpenClDevice& found : opencl_census(cl)) inventory.add(found.device, {});
}

}  // namespace gpuslice::devices
