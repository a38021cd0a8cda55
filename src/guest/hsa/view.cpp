#include "guest/hsa/view.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "guest/hsa/handlers.h"
#include "state/environment.h"

namespace gpuslice::guest::hsa {
namespace {

struct View {
  devices::HsaCalls calls;
  std::map<uint64_t, size_t> agents;
  std::map<uint64_t, Owner> pools;
  /// The GPUs, as the program is to list them.
  std::vector<hsa_agent_t> order;
};

/// Never destroyed: programs call us during exit.
constinit View* view = nullptr;

/// Lowers a size that the runtime has just given to the limit on its device.
hsa_status_t shrink(hsa_status_t status, uint64_t pool, void* size) {
  if (status != HSA_STATUS_SUCCESS) return status;
  return guarded(HSA_STATUS_ERROR, [&] {
    const auto device = owner_of_pool(pool).device;
    if (const auto limit = device ? slice().limit(*device) : std::nullopt)
      *static_cast<size_t*>(size) = std::min(*static_cast<size_t*>(size), limit->count);
    return status;
  });
}

}  // namespace

void take_census(const devices::HsaCalls& calls) {
  if (view == nullptr) view = new View;
  *view = {calls};
  std::vector<devices::HsaAgent> ours;
  std::vector<Device> listed;
  for (const devices::HsaAgent& agent : devices::hsa_census(calls)) {
    if (agent.device.cpu != 0) continue;
    for (const hsa_amd_memory_pool_t pool : agent.pools) view->pools[pool.handle] = {.hidden = true};
    if (!slice().find(agent.device.uuid, agent.by_place)) continue;
    ours.push_back(agent);
    listed.push_back(agent.device);
  }
  for (const size_t index : visible_to(kHsa, listed, variable_in(environ, "ROCR_VISIBLE_DEVICES"))) {
    const devices::HsaAgent& agent = ours[index];
    const size_t device = *slice().find(agent.device.uuid, agent.by_place);
    view->order.push_back(agent.handle);
    view->agents[agent.handle.handle] = device;
    for (const hsa_amd_memory_pool_t pool : agent.pools) view->pools[pool.handle] = {device};
  }
}

const devices::HsaCalls& calls() { return view->calls; }

Slice& slice() {
  Slice* slice = gpuslice_slice_3();
  if (slice == nullptr) throw Error("refusing HSA calls, because the slice's limits cannot be enforced");
  return *slice;
}

Owner owner_of(hsa_agent_t agent) {
  if (const auto ours = view->agents.find(agent.handle); ours != view->agents.end()) return {ours->second};
  hsa_device_type_t type = HSA_DEVICE_TYPE_CPU;
  next::agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
  return {.hidden = type != HSA_DEVICE_TYPE_CPU};
}

Owner owner_of_pool(uint64_t handle) {
  const auto found = view->pools.find(handle);
  return found != view->pools.end() ? found->second : Owner{};
}

hsa_status_t system_get_info(hsa_system_info_t attribute, void* value) {
  const hsa_status_t status = next::system_get_info(attribute, value);
  if (status != HSA_STATUS_SUCCESS || attribute != HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED) return status;
  // The kernel would move such memory into the GPU with no call to charge. HIP then keeps managed memory on the host.
  return guarded(HSA_STATUS_ERROR, [&] {
    for (const auto& [agent, device] : view->agents) *static_cast<bool*>(value) &= !slice().limit(device);
    return status;
  });
}

hsa_status_t iterate_agents(hsa_status_t (*callback)(hsa_agent_t, void*), void* data) {
  if (callback == nullptr) return next::iterate_agents(callback, data);
  std::pair theirs(callback, data);
  const auto filter = [](hsa_agent_t agent, void* inner) {
    const auto& [function, argument] = *static_cast<decltype(theirs)*>(inner);
    const Owner owner = owner_of(agent);
    return owner.hidden || owner.device ? HSA_STATUS_SUCCESS : function(agent, argument);
  };
  hsa_status_t status = next::iterate_agents(filter, &theirs);  // the runtime lists its CPUs first
  for (size_t i = 0; i < view->order.size() && status == HSA_STATUS_SUCCESS; ++i)
    status = callback(view->order[i], data);
  return status;
}

hsa_status_t agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  const hsa_status_t status = next::agent_get_info(agent, attribute, value);
  const bool cooperative = static_cast<int>(attribute) == HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES;
  if (status != HSA_STATUS_SUCCESS || (static_cast<int>(attribute) != devices::kAgentFreeMemory && !cooperative))
    return status;
  return guarded(HSA_STATUS_ERROR, [&] {
    const auto device = owner_of(agent).device;
    if (cooperative) return *static_cast<bool*>(value) &= !device || slice().cap(*device).whole(), status;
    auto& free = *static_cast<uint64_t*>(value);
    if (device && slice().limit(*device)) free = std::min(free, slice().available(*device).count);
    return status;
  });
}

hsa_status_t region_get_info(hsa_region_t region, hsa_region_info_t attribute, void* value) {
  const hsa_status_t status = next::region_get_info(region, attribute, value);
  const bool is_size = attribute == HSA_REGION_INFO_SIZE || attribute == HSA_REGION_INFO_ALLOC_MAX_SIZE;
  return is_size ? shrink(status, region.handle, value) : status;
}

hsa_status_t memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute, void* value) {
  const hsa_status_t status = next::memory_pool_get_info(pool, attribute, value);
  const bool is_size =
      attribute == HSA_AMD_MEMORY_POOL_INFO_SIZE || attribute == HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE;
  return is_size ? shrink(status, pool.handle, value) : status;
}

}  // namespace gpuslice::guest::hsa
