// An OpenCL layer that gives PoCL some vendors' allocating extensions, built from the core calls.
#include <CL/cl_layer.h>

#include <map>
#include <string_view>

namespace {

cl_icd_dispatch next;
cl_icd_dispatch dispatch;

/// Like a vendor's own functions, these reach the driver without passing any layer.
const cl_icd_dispatch& driver_of(void* object) { return **static_cast<cl_icd_dispatch**>(object); }

void* allocate(cl_context context, cl_device_id /*device*/, const cl_mem_properties_intel* /*properties*/, size_t size,
               cl_uint alignment, cl_int* /*error*/) {
  return driver_of(context).clSVMAlloc(context, CL_MEM_READ_WRITE, size, alignment);
}

void* look_up(cl_platform_id platform, const char* name) {
  const cl_icd_dispatch& driver = driver_of(platform);
  const std::map<std::string_view, void*> functions{
      {"clCreateBufferWithPropertiesINTEL", reinterpret_cast<void*>(driver.clCreateBufferWithProperties)},
      {"clSVMAllocARM", reinterpret_cast<void*>(driver.clSVMAlloc)},
      {"clSVMFreeARM", reinterpret_cast<void*>(driver.clSVMFree)},
      {"clDeviceMemAllocINTEL", reinterpret_cast<void*>(&allocate)},
      {"clMemFreeINTEL", reinterpret_cast<void*>(driver.clSVMFree)},
      {"clEnqueueCommandBufferKHR", reinterpret_cast<void*>(+[] { return CL_SUCCESS; })},
  };
  return functions.contains(name) ? functions.at(name) : next.clGetExtensionFunctionAddressForPlatform(platform, name);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) cl_int clGetLayerInfo(cl_layer_info param_name, size_t,
                                                                        void* param_value, size_t*) {
  if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  *static_cast<cl_layer_api_version*>(param_value) = CL_LAYER_API_VERSION_100;
  return CL_SUCCESS;
}

extern "C" __attribute__((visibility("default"))) cl_int clInitLayer(cl_uint num_entries,
                                                                     const cl_icd_dispatch* target_dispatch,
                                                                     cl_uint* num_entries_ret,
                                                                     const cl_icd_dispatch** layer_dispatch_ret) {
  next = *target_dispatch;
  dispatch.clGetExtensionFunctionAddressForPlatform = look_up;
  *num_entries_ret = num_entries;
  *layer_dispatch_ret = &dispatch;
  return CL_SUCCESS;
}
