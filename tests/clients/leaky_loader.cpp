// An OpenCL loader in front of the real one. The call that TEST_LEAK names goes past every layer.
#include <CL/cl_icd.h>
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

namespace {

template <class Function>
Function route(const char* name, const void* object, Function cl_icd_dispatch::*entry) {
  const char* leak = getenv("TEST_LEAK");
  if (leak != nullptr && std::string_view(leak) == name && getenv("OPENCL_LAYERS") != nullptr)
    return (*static_cast<const cl_icd_dispatch* const*>(object))->*entry;
  return reinterpret_cast<Function>(dlsym(RTLD_NEXT, name));
}

}  // namespace

#define FORWARD(name, object, ...) route(#name, object, &cl_icd_dispatch::name)(object, __VA_ARGS__)
#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type device_type, cl_uint num_entries,
                             cl_device_id* devices, cl_uint* num_devices) {
  return FORWARD(clGetDeviceIDs, platform, device_type, num_entries, devices, num_devices);
}

EXPORT cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                              void* param_value, size_t* param_value_size_ret) {
  return FORWARD(clGetDeviceInfo, device, param_name, param_value_size, param_value, param_value_size_ret);
}

EXPORT cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host_ptr, cl_int* errcode_ret) {
  return FORWARD(clCreateBuffer, context, flags, size, host_ptr, errcode_ret);
}

EXPORT cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                                     const size_t* global_work_offset, const size_t* global_work_size,
                                     const size_t* local_work_size, cl_uint num_events_in_wait_list,
                                     const cl_event* event_wait_list, cl_event* event) {
  return FORWARD(clEnqueueNDRangeKernel, command_queue, kernel, work_dim, global_work_offset, global_work_size,
                 local_work_size, num_events_in_wait_list, event_wait_list, event);
}
