#include "measure/topology.h"

#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "devices/inventory.h"

namespace gpuslice::measure {

Topology::Topology(const std::vector<Device>& devices, std::optional<Api> api) : asked_(api) {
  devices::unset_device_choices();
  const auto memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  agents_.push_back({.device = {.total = {memory}, .cpu = 1}, .numa_node = 0});
  agents_.front().device.set_name("Host");
  for (const Device& device : devices) {
    const auto reaches = [&](Api each) { return (device.apis & each) != 0; };
    const Api chosen = api && reaches(*api) ? *api : *std::ranges::find_if(kApis, reaches);
    Agent& agent = agents_.emplace_back(Agent{device, chosen});
    agent.pci = route(chosen).devices()[place(agents_.size() - 1, chosen)].pci;
    agent.numa_node = agent.pci ? devices::numa_node(*agent.pci) : device.cpu != 0 ? std::optional(0) : std::nullopt;
  }
}

Route& Topology::route(std::optional<Api> api) {
  std::unique_ptr<Route>& known = routes_[api];
  if (!known) known = api ? open_route(*api) : host_route();
  return *known;
}

Place Topology::place(size_t agent, Api api) {
  if (agent == 0) return kHost;
  const Device& device = agents_[agent].device;
  const std::vector<Sighting>& seen = route(api).devices();
  const auto found = std::ranges::find_if(seen, [&](const Sighting& each) { return each.is(device); });
  if (found == seen.end()) {
    throw Error("{} no longer shows device {} ({}); `gpuslice check` may say why", to_string(api), agent - 1,
                printable(device.name()));
  }
  return static_cast<Place>(found - seen.begin());
}

Path Topology::path(size_t agent, size_t pool, bool for_kernels) {
  if (agent == 0 && pool == 0) return {&route(std::nullopt), std::nullopt, kHost, kHost, {Access::kDirect}};
  if (agent == 0) {
    Link back = path(pool, 0).link;
    back.access = std::min(back.access, Access::kCopy);
    return {.link = back};
  }
  Api api = *agents_[agent].api;
  if (for_kernels && api == kHsa && asked_ != kHsa && (agents_[agent].device.apis & kOpenCl) != 0) api = kOpenCl;
  if (pool != 0 && (agents_[pool].device.apis & api) == 0) return {};
  Path path{&route(api), api, place(agent, api), place(pool, api), {Access::kDirect}};
  if (agent == pool) return path;
  path.link = path.route->link(path.agent, path.pool);
  const auto from = agents_[agent].numa_node;
  const auto to = agents_[pool].numa_node;
  if (!path.link.numa_distance && from && to) path.link.numa_distance = devices::numa_distance(*from, *to);
  return path;
}

}  // namespace gpuslice::measure
