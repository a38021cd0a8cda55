#include "devices/hsa/census.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace gpuslice::devices {
namespace {

using Text = std::array<char, 128>;

template <class Handle>
hsa_status_t collect(Handle handle, void* list) {
  static_cast<std::vector<Handle>*>(list)->push_back(handle);
  return HSA_STATUS_SUCCESS;
}

std::vector<hsa_amd_memory_pool_t> pools_of(const HsaCalls& hsa, hsa_agent_t agent) {
  std::vector<hsa_amd_memory_pool_t> pools;
  hsa.check(hsa.iterate_pools(agent, collect, &pools), "list an agent's memory pools");
  std::erase_if(pools, [&](hsa_amd_memory_pool_t pool) {
    return hsa.ask<hsa_amd_segment_t>(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT) != HSA_AMD_SEGMENT_GLOBAL ||
           !hsa.ask<bool>(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED);
  });
  return pools;
}

void identify(const HsaCalls& hsa, HsaAgent& agent) {
  agent.pci = {hsa.ask<uint32_t>(agent.handle, HSA_AMD_AGENT_INFO_DOMAIN, "locate a GPU"),
               hsa.ask<uint32_t>(agent.handle, HSA_AMD_AGENT_INFO_BDFID, "locate a GPU")};
  agent.by_place = Uuid::from_description(fmt::format("hsa {} {}", agent.pci.domain, agent.pci.bdf));
  // "GPU-" and 16 digits, or "GPU-XX".
  constexpr size_t kPrefix = 4;
  const auto text = hsa.ask<Text>(agent.handle, HSA_AMD_AGENT_INFO_UUID, "identify a GPU");
  if (std::strlen(text.data()) == kPrefix + sizeof(Uuid)) agent.stated = Uuid::from_bytes(text.data() + kPrefix);

  const auto product = hsa.ask<Text>(agent.handle, HSA_AMD_AGENT_INFO_PRODUCT_NAME, "name a GPU");
  agent.device.set_name(product[0] != '\0' ? product.data()
                                           : hsa.ask<Text>(agent.handle, HSA_AGENT_INFO_NAME, "name a GPU").data());
  agent.device.units = static_cast<uint16_t>(
      hsa.ask<uint32_t>(agent.handle, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, "count a GPU's compute units"));
  agent.device.pci = agent.pci.domain << 16U | agent.pci.bdf;
  hsa.agent_get_info(agent.handle, as_attribute(kAgentDies), &agent.device.dies);  // older runtimes cannot say
}

}  // namespace

HsaCalls HsaCalls::of(const Library& runtime) {
  return {GPUSLICE_FIND(runtime, hsa_status_string), GPUSLICE_FIND(runtime, hsa_iterate_agents),
          GPUSLICE_FIND(runtime, hsa_agent_get_info), GPUSLICE_FIND(runtime, hsa_amd_agent_iterate_memory_pools),
          GPUSLICE_FIND(runtime, hsa_amd_memory_pool_get_info)};
}

void HsaCalls::check(hsa_status_t status, std::string_view doing) const {
  if (status == HSA_STATUS_SUCCESS) return;
  const char* text = nullptr;
  status_string(status, &text);
  throw Error("the HSA runtime failed to {}: {}", doing,
              text != nullptr ? text : fmt::format("status {:#x}", static_cast<unsigned>(status)));
}

std::vector<HsaAgent> hsa_census(const HsaCalls& hsa) {
  std::vector<hsa_agent_t> handles;
  hsa.check(hsa.iterate_agents(collect, &handles), "list its agents");
  std::vector<HsaAgent> agents;
  for (const hsa_agent_t handle : handles) {
    HsaAgent agent{.handle = handle, .device = {.apis = kHsa}, .pools = pools_of(hsa, handle)};
    if (agent.pools.empty()) continue;
    agent.device.total = {hsa.ask<size_t>(agent.pools.front(), HSA_AMD_MEMORY_POOL_INFO_SIZE)};
    const auto type = hsa.ask<hsa_device_type_t>(handle, HSA_AGENT_INFO_DEVICE, "tell an agent's type");
    agent.device.cpu = type == HSA_DEVICE_TYPE_CPU ? 1 : 0;
    if (agent.device.cpu == 0) identify(hsa, agent);
    agents.push_back(agent);
  }
  for (HsaAgent& agent : agents) {
    const auto twin = [&](const HsaAgent& other) { return other.stated == agent.stated; };
    const bool usable = agent.stated && std::count_if(agents.begin(), agents.end(), twin) == 1;
    agent.device.uuid = usable ? *agent.stated : agent.by_place;
  }
  return agents;
}

bool start_hsa(const Library& runtime) {
  const hsa_status_t status = GPUSLICE_FIND(runtime, hsa_init)();
  // The runtime gives this one status for every failure to start.
  if (status == HSA_STATUS_ERROR_OUT_OF_RESOURCES && access("/dev/kfd", F_OK) != 0) return false;
  HsaCalls::of(runtime).check(status, access("/dev/kfd", R_OK | W_OK) != 0 && errno == EACCES
                                          ? "start (this user may not open /dev/kfd; join its group)"
                                          : "start");
  return true;
}

}  // namespace gpuslice::devices
