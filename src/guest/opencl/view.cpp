#include "guest/opencl/view.h"

#include <algorithm>

#include "base/text.h"
#include "devices/opencl/census.h"
#include "guest/per_process.h"
#include "guest/trace.h"

namespace gpuslice::guest::opencl {
namespace {

struct Known {
  cl_platform_id platform;
  cl_device_id handle;
  std::optional<size_t> in_slice;
  bool visible;
};

/// Made at the first call, not in clInitLayer, where the loader cannot be called yet.
struct View {
  View() {
    const auto ours = slice().devices();
    const bool on_cpu = std::any_of(ours.begin(), ours.end(), [](const Device& device) { return device.cpu != 0; });
    for (const devices::OpenClDevice& found : devices::opencl_census(next)) {
      const auto in_slice = slice().find(found.device.uuid, found.alias);
      known.push_back({found.platform, found.handle, in_slice, in_slice || (found.device.cpu != 0 && !on_cpu)});
    }
    const auto wanted = std::ranges::find_if(ours, [](const Device& device) { return (device.apis & kOpenCl) != 0; });
    if (wanted != ours.end() && !known.empty() && std::ranges::none_of(known, &Known::visible)) {
      say(fmt::format(
          "this program's OpenCL drivers lack the slice's device, {}, and their own devices are hidden; to slice "
          "those, set OCL_ICD_VENDORS to the directory of their .icd files (with conda, "
          "$CONDA_PREFIX/etc/OpenCL/vendors) for `gpuslice run`",
          printable(wanted->name())));
    }
  }

  std::vector<Known> known;
};

const std::vector<Known>& known() { return PerProcess<View>::get().known; }

const Known* find(cl_device_id device) {
  while (device != nullptr) {
    for (const Known& entry : known()) {
      if (entry.handle == device) return &entry;
    }
    cl_device_id parent = nullptr;
    next.clGetDeviceInfo(device, CL_DEVICE_PARENT_DEVICE, sizeof(cl_device_id), &parent, nullptr);
    device = parent;
  }
  return nullptr;
}

bool hidden(cl_device_id device) {
  const Known* entry = find(device);
  return entry == nullptr || !entry->visible;
}

/// One of the slice's own devices if there is one, else any that is visible. A null platform is any.
const Known* default_device(cl_platform_id platform) {
  const Known* best = nullptr;
  for (const Known& entry : known()) {
    if (!entry.visible || (platform != nullptr && entry.platform != platform)) continue;
    if (best == nullptr || (entry.in_slice && !best->in_slice)) best = &entry;
  }
  return best;
}

/// Before NVIDIA's 535, the kernel module's requests have other layouts, and their memory would not be counted.
void require_known_driver(cl_device_id device) {
  std::array<char, 64> version{};
  next.clGetDeviceInfo(device, CL_DRIVER_VERSION, version.size() - 1, version.data(), nullptr);
  if (std::strtol(version.data(), nullptr, 10) < 535)
    throw Error("NVIDIA's driver {} is older than 535, so the memory limit cannot be enforced; upgrade it",
                printable(version.data()));
}

cl_int visible_devices(cl_platform_id platform, cl_device_type type, std::vector<cl_device_id>& devices) {
  const Known* fallback = default_device(platform);
  if (platform == nullptr && fallback != nullptr) platform = fallback->platform;
  cl_uint count = 0;
  const cl_int result = next.clGetDeviceIDs(platform, type, 0, nullptr, &count);
  if (result != CL_SUCCESS && result != CL_DEVICE_NOT_FOUND) return result;
  devices.resize(result == CL_SUCCESS ? count : 0);
  if (!devices.empty()) next.clGetDeviceIDs(platform, type, count, devices.data(), nullptr);
  std::erase_if(devices, hidden);
  if (devices.empty() && (type & CL_DEVICE_TYPE_DEFAULT) != 0 && fallback != nullptr)
    devices.push_back(fallback->handle);
  return devices.empty() ? CL_DEVICE_NOT_FOUND : CL_SUCCESS;
}

}  // namespace

Slice& slice() {
  Slice* slice = gpuslice_slice_3 != nullptr ? gpuslice_slice_3() : nullptr;
  if (slice == nullptr) throw Error("refusing OpenCL calls, because the slice's limits cannot be enforced");
  return *slice;
}

std::optional<size_t> slice_device(cl_device_id device) {
  const Known* entry = find(device);
  return entry != nullptr ? entry->in_slice : std::nullopt;
}

bool has_slice_device(cl_platform_id platform) {
  return std::any_of(known().begin(), known().end(),
                     [&](const Known& entry) { return entry.platform == platform && entry.in_slice; });
}

bool counted_at_ioctl(size_t device) { return (slice().devices()[device].apis & kCuda) != 0; }

bool runs_on_hsa(size_t device) { return is_masked(slice().devices()[device]); }

cl_int get_platform_ids(cl_api_clGetPlatformIDs real, cl_uint room, cl_platform_id* platforms,
                        cl_uint* count) noexcept {
  std::vector<cl_platform_id> visible;
  guarded(false, [&] {
    for (const Known& entry : known()) {
      if (entry.visible && std::ranges::count(visible, entry.platform) == 0) visible.push_back(entry.platform);
    }
    return true;
  });
  if (visible.empty() || (platforms != nullptr ? room == 0 : count == nullptr)) return real(room, platforms, count);
  if (platforms != nullptr) std::copy_n(visible.begin(), std::min<size_t>(room, visible.size()), platforms);
  if (count != nullptr) *count = static_cast<cl_uint>(visible.size());
  return CL_SUCCESS;
}

cl_int get_device_ids(cl_api_clGetDeviceIDs /*real*/, cl_platform_id platform, cl_device_type type, cl_uint room,
                      cl_device_id* devices, cl_uint* count) noexcept {
  if (devices != nullptr ? room == 0 : count == nullptr) return CL_INVALID_VALUE;
  return guarded(CL_OUT_OF_RESOURCES, [&] {
    std::vector<cl_device_id> visible;
    const cl_int result = visible_devices(platform, type, visible);
    if (result != CL_SUCCESS && result != CL_DEVICE_NOT_FOUND) return result;
    if (devices != nullptr) std::copy_n(visible.begin(), std::min<size_t>(room, visible.size()), devices);
    if (count != nullptr) *count = static_cast<cl_uint>(visible.size());
    return result;
  });
}

cl_int get_device_info(cl_api_clGetDeviceInfo real, cl_device_id device, cl_device_info parameter, size_t room,
                       void* value, size_t* size) noexcept {
  const cl_int result = real(device, parameter, room, value, size);
  const bool is_size = parameter == CL_DEVICE_GLOBAL_MEM_SIZE || parameter == CL_DEVICE_MAX_MEM_ALLOC_SIZE;
  if (result != CL_SUCCESS || value == nullptr || !is_size) return result;
  return guarded(CL_OUT_OF_RESOURCES, [&] {
    const auto index = slice_device(device);
    if (const auto limit = index ? slice().limit(*index) : std::nullopt) {
      auto& bytes = *static_cast<cl_ulong*>(value);
      bytes = std::min<cl_ulong>(bytes, limit->count);
    }
    return CL_SUCCESS;
  });
}

cl_context create_context(cl_api_clCreateContext real, const cl_context_properties* properties, cl_uint count,
                          const cl_device_id* devices, ContextCallback callback, void* data, cl_int* error) noexcept {
  const cl_int refusal = guarded(CL_OUT_OF_RESOURCES, [&] {
    slice();
    for (cl_device_id device : std::span(devices, devices != nullptr ? count : 0)) {
      if (hidden(device)) return CL_INVALID_DEVICE;
      const auto index = slice_device(device);
      if (index && counted_at_ioctl(*index) && slice().limit(*index)) require_known_driver(device);
      if (index && !runs_on_hsa(*index) && slice().pacer(*index) == nullptr) return CL_OUT_OF_RESOURCES;
    }
    return CL_SUCCESS;
  });
  if (refusal != CL_SUCCESS) return fail(error, refusal);
  const AllocatingAs for_context({.makes_context = true});
  return real(properties, count, devices, callback, data, error);
}

cl_context create_context_from_type(cl_api_clCreateContextFromType /*real*/, const cl_context_properties* properties,
                                    cl_device_type type, ContextCallback callback, void* data, cl_int* error) noexcept {
  cl_platform_id platform = nullptr;
  for (const cl_context_properties* pair = properties; pair != nullptr && pair[0] != 0; pair += 2) {
    if (pair[0] == CL_CONTEXT_PLATFORM) platform = reinterpret_cast<cl_platform_id>(pair[1]);
  }
  std::vector<cl_device_id> devices;
  const cl_int result = guarded(CL_OUT_OF_RESOURCES, [&] { return visible_devices(platform, type, devices); });
  if (result != CL_SUCCESS) return fail(error, result);
  TracedCall::becomes("clCreateContext");
  return create_context(next.clCreateContext, properties, static_cast<cl_uint>(devices.size()), devices.data(),
                        callback, data, error);
}

}  // namespace gpuslice::guest::opencl
