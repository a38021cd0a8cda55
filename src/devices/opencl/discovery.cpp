#include "devices/inventory.h"
#include "devices/library.h"
#include "devices/opencl/census.h"
#include "devices/opencl/layer_support.h"

namespace gpuslice::devices {

const Library& opencl_loader() {
  static const Library loader("libOpenCL.so.1");
  return loader;
}

const cl_icd_dispatch& opencl_queries() {
  if (!opencl_loader()) throw Error("cannot load an OpenCL loader, libOpenCL.so.1");
  static const cl_icd_dispatch cl{.clGetPlatformIDs = GPUSLICE_FIND(opencl_loader(), clGetPlatformIDs),
                                  .clGetPlatformInfo = GPUSLICE_FIND(opencl_loader(), clGetPlatformInfo),
                                  .clGetDeviceIDs = GPUSLICE_FIND(opencl_loader(), clGetDeviceIDs),
                                  .clGetDeviceInfo = GPUSLICE_FIND(opencl_loader(), clGetDeviceInfo)};
  return cl;
}

void add_opencl_devices(Inventory& inventory) {
  const Library& loader = opencl_loader();
  if (!loader) return;
  // The CUDA toolkit's loader often hides the distribution's, which does support layers.
  if (!supports_layers(loader.path().c_str())) {
    for (const char* path :
         {GPUSLICE_SYSTEM_LIBDIR "/libOpenCL.so.1", "/usr/lib64/libOpenCL.so.1", "/usr/lib/libOpenCL.so.1"}) {
      if (inventory.opencl_loader.empty() && supports_layers(path)) inventory.opencl_loader = path;
    }
  }
  for (const OpenClDevice& found : opencl_census(opencl_queries())) inventory.add(found.device, {});
}

}  // namespace gpuslice::devices
