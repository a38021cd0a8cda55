// The HSA agents and their identities. Discovery, the HSA guest and the OpenCL layer must agree on these.
#pragma once

#include <optional>
#include <vector>

#include "base/device.h"
#include "devices/hsa/hsa_api.h"
#include "devices/library.h"
#include "devices/pci.h"

namespace gpuslice::devices {

/// What a census calls: from the runtime's library, or from the table that it gives a tool.
struct HsaCalls {
  static HsaCalls of(const Library& runtime);

  /// Throws the runtime's own text for a failure.
  void check(hsa_status_t status, std::string_view doing) const;

  template <class T>
  [[nodiscard]] T ask(hsa_agent_t agent, int attribute, std::string_view doing) const {
    T value{};
    check(agent_get_info(agent, as_attribute(attribute), &value), doing);
    return value;
  }

  template <class T>
  [[nodiscard]] T ask(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute) const {
    T value{};
    check(pool_get_info(pool, attribute, &value), "describe a memory pool");
    return value;
  }

  decltype(hsa_status_string)* status_string;
  decltype(hsa_iterate_agents)* iterate_agents;
  decltype(hsa_agent_get_info)* agent_get_info;
  decltype(hsa_amd_agent_iterate_memory_pools)* iterate_pools;
  decltype(hsa_amd_memory_pool_get_info)* pool_get_info;
};

struct HsaAgent {
  hsa_agent_t handle{};
  /// Its UUID is the one that HIP gives, or `by_place` if that is absent or shared with another agent.
  Device device;
  /// Made from its PCI address. A process that sees only some agents cannot tell which UUID they were
  /// given, so it looks for both.
  Uuid by_place;
  std::optional<Uuid> stated;
  PciAddress pci;
  /// Those that memory can be allocated from. On a GPU, they are views of the same memory.
  std::vector<hsa_amd_memory_pool_t> pools;
};

/// CPU agents too. A GPU without memory of its own is left out.
std::vector<HsaAgent> hsa_census(const HsaCalls& hsa);

/// Empty if none is installed.
Library open_hsa();
/// All of it, if the runtime is too old to say.
Bytes free_memory(const HsaCalls& hsa, const HsaAgent& agent);
/// Starts the runtime; false if the machine has no AMD GPU driver.
bool start_hsa(const Library& runtime);

}  // namespace gpuslice::devices
