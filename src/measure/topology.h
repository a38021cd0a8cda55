// Agents, their pools and the links between them. Agent 0 is the host, and device i is agent i+1.
// Each agent has one pool, with the same number.
#pragma once

#include <map>

#include "measure/route.h"

namespace gpuslice::measure {

struct Agent {
  Device device;
  /// The API that reaches it; none for the host.
  std::optional<Api> api;
  std::optional<devices::PciAddress> pci;
  std::optional<int> numa_node;

  /// Whether the host and the agent see each other's writes at once.
  [[nodiscard]] bool fine_grained() const { return device.cpu != 0; }
};

/// How one agent works on one pool.
struct Path {
  Route* route = nullptr;
  std::optional<Api> api;
  Place agent = kHost;
  Place pool = kHost;
  Link link;
};

class Topology {
 public:
  /// `api` is preferred where a device has several. Starts the drivers.
  Topology(const std::vector<Device>& devices, std::optional<Api> api);

  [[nodiscard]] const std::vector<Agent>& agents() const { return agents_; }
  /// The host copies to and from a device by that device's engines. For kernels, an HSA device is
  /// reached through OpenCL unless HSA was asked for.
  Path path(size_t agent, size_t pool, bool for_kernels = false);

 private:
  Route& route(std::optional<Api> api);
  Place place(size_t agent, Api api);

  std::optional<Api> asked_;
  std::vector<Agent> agents_;
  std::map<std::optional<Api>, std::unique_ptr<Route>> routes_;
};

}  // namespace gpuslice::measure
