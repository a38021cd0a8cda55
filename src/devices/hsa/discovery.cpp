#include "devices/hsa/census.h"
#include "devices/inventory.h"

namespace gpuslice::devices {

Library open_hsa() {
  const Library runtime(kHsaLibrary);
  // AMD's packages leave their directory off the search path.
  return runtime ? runtime : Library(fmt::format("/opt/rocm/lib/{}", kHsaLibrary).c_str());
}

void add_hsa_devices(Inventory& inventory) {
  const Library runtime = open_hsa();
  if (!runtime || !start_hsa(runtime)) return;
  const HsaCalls hsa = HsaCalls::of(runtime);
  for (const HsaAgent& agent : hsa_census(hsa)) {
    if (agent.device.cpu != 0) continue;
    inventory.add(agent.device, agent.device.total - free_memory(hsa, agent));
    inventory.places[agent.device.id()] = agent.pci;
  }
  for (const char* name : {"libamd_smi.so", "/opt/rocm/lib/libamd_smi.so"}) {
    if (const Library smi(name); smi && inventory.amdsmi_library.empty()) inventory.amdsmi_library = smi.path();
  }
}

Bytes free_memory(const HsaCalls& hsa, const HsaAgent& agent) {
  Bytes free = agent.device.total;
  hsa.agent_get_info(agent.handle, as_attribute(kAgentFreeMemory), &free.count);
  return free;
}

}  // namespace gpuslice::devices
