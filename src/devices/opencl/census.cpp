#include "devices/opencl/census.h"

#include <algorithm>
#include <string>

#include "core/error.h"
#include "core/text.h"

namespace gpuslice::devices {
namespace {

template <class Handle, class Query>
std::vector<Handle> list(Query query) {
  cl_uint count = 0;
  if (query(0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Handle> handles(count);
  return query(count, handles.data(), nullptr) == CL_SUCCESS ? handles : std::vector<Handle>{};
}

template <class Query, class Handle>
std::string text_of(Query query, Handle handle, cl_uint parameter) {
  size_t size = 0;
  query(handle, parameter, 0, nullptr, &size);
  std::vector<char> text(size + 1);
  query(handle, parameter, size, text.data(), nullptr);
  return std::string(trim(text.data()));
}

template <class T>
T value_of(const cl_icd_dispatch& cl, cl_device_id device, cl_device_info parameter) {
  T value{};
  return cl.clGetDeviceInfo(device, parameter, sizeof value, &value, nullptr) == CL_SUCCESS ? value : T{};
}

}  // namespace

std::vector<OpenClDevice> opencl_census(const cl_icd_dispatch& cl) {
  std::vector<OpenClDevice> found;
  for (cl_platform_id platform : list<cl_platform_id>(cl.clGetPlatformIDs)) {
    const auto on_platform = [&](const OpenClDevice& other) { return other.platform == platform; };
    if (std::any_of(found.begin(), found.end(), on_platform)) continue;  // installed twice
    const std::string platform_name = text_of(cl.clGetPlatformInfo, platform, CL_PLATFORM_NAME);
    const auto taken = [&](const Uuid& uuid) {
      return std::any_of(found.begin(), found.end(), [&](const OpenClDevice& other) {
        return other.platform == platform && other.device.uuid == uuid;
      });
    };
    const auto devices = [&](auto... rest) { return cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, rest...); };
    for (cl_device_id handle : list<cl_device_id>(devices)) {
      const std::string name = text_of(cl.clGetDeviceInfo, handle, CL_DEVICE_NAME);
      const auto type = value_of<cl_device_type>(cl, handle, CL_DEVICE_TYPE);
      Device device{.uuid = value_of<Uuid>(cl, handle, CL_DEVICE_UUID_KHR),
                    .total = {value_of<cl_ulong>(cl, handle, CL_DEVICE_GLOBAL_MEM_SIZE)},
                    .apis = kOpenCl,
                    .cpu = (type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU ? 1U : 0U};
      device.set_name(name);
      for (int twin = 0; device.uuid.zero() || taken(device.uuid); ++twin) {
        device.uuid = Uuid::from_description(fmt::format("{}\n{}\n{}", twin, platform_name, name));
      }
      found.push_back({platform, handle, device});
    }
  }
  return found;
}

}  // namespace gpuslice::devices
