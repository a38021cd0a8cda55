// The OpenCL devices as the slice sees them.
#pragma once

#include <CL/cl_icd.h>

#include <optional>
#include <type_traits>
#include <vector>

#include "guest/slice.h"

// A loader passes over a layer that fails to load. So beside a preloaded guest of another release, it loads and
// refuses.
#pragma weak gpuslice_slice_3
#pragma weak gpuslice_allocation_3

namespace gpuslice::guest::opencl {

/// The calls beneath this layer. Set once, when the loader starts it.
inline constinit cl_icd_dispatch next{};

/// Throws if the slice's files cannot be used.
Slice& slice();

/// Which of the slice's devices this is, or is a sub-device of.
std::optional<size_t> slice_device(cl_device_id device);
bool has_slice_device(cl_platform_id platform);
/// NVIDIA's memory is counted where it leaves the process, so the layer must not count it again.
bool counted_at_ioctl(size_t device);
/// The HSA guest charges its memory and caps its queues, so the layer does neither.
bool runs_on_hsa(size_t device);

/// Leaves out the platforms that have no visible device, unless that is all of them. Many programs take the first
/// platform, or fail at one that is empty.
cl_int get_platform_ids(cl_api_clGetPlatformIDs real, cl_uint room, cl_platform_id* platforms, cl_uint* count) noexcept;
cl_int get_device_ids(cl_api_clGetDeviceIDs real, cl_platform_id platform, cl_device_type type, cl_uint room,
                      cl_device_id* devices, cl_uint* count) noexcept;
cl_int get_device_info(cl_api_clGetDeviceInfo real, cl_device_id device, cl_device_info parameter, size_t room,
                       void* value, size_t* size) noexcept;

using ContextCallback = void(CL_CALLBACK*)(const char*, const void*, size_t, void*);
cl_context create_context(cl_api_clCreateContext real, const cl_context_properties* properties, cl_uint count,
                          const cl_device_id* devices, ContextCallback callback, void* data, cl_int* error) noexcept;
cl_context create_context_from_type(cl_api_clCreateContextFromType real, const cl_context_properties* properties,
                                    cl_device_type type, ContextCallback callback, void* data, cl_int* error) noexcept;

/// For calls that return an object: stores the error, if there is a place for it, and returns none.
inline std::nullptr_t fail(cl_int* error, cl_int code) {
  if (error != nullptr) *error = code;
  return nullptr;
}

/// The last argument of type T, or a null one. OpenCL's calls differ in the order of their arguments
/// more than in their types.
template <class T, class... Args>
T among(Args... args) {
  T found{};
  const auto look = [&]<class Arg>(Arg argument) {
    if constexpr (std::is_same_v<Arg, T>) found = argument;
  };
  (look(args), ...);
  return found;
}

/// `ours` in place of an argument of its type; any other argument as it is.
template <class T, class Arg>
Arg replacing(T ours, Arg argument) {
  if constexpr (std::is_same_v<Arg, T>) return ours;
  return argument;
}

}  // namespace gpuslice::guest::opencl
