#include "devices/opencl/census.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/text.h"
#include "devices/hsa/census.h"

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

/// cl_device_topology_amd, which Khronos's headers lack.
struct AmdTopology {
  static constexpr cl_device_info kParameter = 0x4037;
  static constexpr cl_uint kPci = 1;

  cl_uint type;
  std::array<uint8_t, 17> unused;
  uint8_t bus, device, function;
};

/// AMD's driver gives a PCI address without its domain, and no UUID. It lists devices in the order of
/// the HSA runtime, which it has started by now.
void match_hsa_agents(const cl_icd_dispatch& cl, std::span<OpenClDevice> platform) {
  std::optional<std::vector<HsaAgent>> agents;
  for (OpenClDevice& found : platform) {
    const auto place = value_of<AmdTopology>(cl, found.handle, AmdTopology::kParameter);
    if (place.type != AmdTopology::kPci) continue;
    if (!agents) {
      const Library runtime(kHsaLibrary, RTLD_NOLOAD);
      if (!runtime || !start_hsa(runtime)) return;
      agents = hsa_census(HsaCalls::of(runtime));
    }
    const auto agent = std::find_if(agents->begin(), agents->end(), [&](const HsaAgent& each) {
      return each.device.cpu == 0 && each.pci.bdf == PciAddress::at(0, place.bus, place.device, place.function).bdf;
    });
    if (agent == agents->end()) continue;
    found.device.uuid = agent->device.uuid;
    found.alias = agent->by_place;
    agents->erase(agent);
  }
}

}  // namespace

bool has_extension(const cl_icd_dispatch& cl, cl_device_id device, std::string_view name) {
  const std::string all = fmt::format(" {} ", text_of(cl.clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS));
  return all.find(fmt::format(" {} ", name)) != std::string::npos;
}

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
    const size_t first = found.size();
    for (cl_device_id handle : list<cl_device_id>(devices)) {
      const std::string name = text_of(cl.clGetDeviceInfo, handle, CL_DEVICE_NAME);
      const auto type = value_of<cl_device_type>(cl, handle, CL_DEVICE_TYPE);
      Device device{
          .uuid = value_of<Uuid>(cl, handle, CL_DEVICE_UUID_KHR),
          .total = {value_of<cl_ulong>(cl, handle, CL_DEVICE_GLOBAL_MEM_SIZE)},
          .apis = kOpenCl,
          .cpu = static_cast<uint16_t>((type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU)};
      device.set_name(name);
      const auto is_cpu = [](const OpenClDevice& other) { return other.device.cpu != 0; };
      if (device.cpu != 0 && std::ranges::none_of(std::span(found).subspan(first), is_cpu)) device.cpu = kHostCpu;
      for (int twin = 0; device.uuid.zero() || taken(device.uuid); ++twin) {
        device.uuid = Uuid::from_description(fmt::format("{}\n{}\n{}", twin, platform_name, name));
      }
      found.push_back({platform, handle, device});
    }
    match_hsa_agents(cl, std::span(found).subspan(first));
  }
  return found;
}

}  // namespace gpuslice::devices
