// gpuslice topology
#include "cli/topology.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gpuslice::cli {
namespace {

using measure::Agent;
using measure::Link;

constexpr std::array kAccess{"none", "copy", "direct"};

const char* type_of(const Agent& agent) { return agent.device.cpu != 0 ? "cpu" : "gpu"; }
const char* grain_of(const Agent& agent) { return agent.fine_grained() ? "fine" : "coarse"; }
const char* access_of(const Link& link) { return kAccess.at(static_cast<size_t>(link.access)); }

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

void print_as_json(measure::Topology& topology) {
  Json pools = Json::array();
  Json links = Json::array();
  for (size_t i = 0; i < topology.agents().size(); ++i) {
    const Agent& agent = topology.agents()[i];
    pools.push_back({{"index", i}, {"agent", i}, {"size_bytes", agent.device.total.count}, {"grain", grain_of(agent)}});
    for (size_t pool = 0; pool < topology.agents().size(); ++pool) {
      const Link link = topology.path(i, pool).link;
      links.push_back({{"agent", i},
                       {"pool", pool},
                       {"access", access_of(link)},
                       {"kind", link.kind.empty() ? Json() : Json(link.kind)},
                       {"numa_distance", or_null(link.numa_distance)}});
    }
  }
  print_json({{"agents", agents_json(topology)}, {"pools", pools}, {"links", links}});
}

void print_as_text(measure::Topology& topology) {
  std::vector<Row> rows{{"AGENT"}};
  for (size_t agent = 0; agent < topology.agents().size(); ++agent) {
    rows.front().push_back(fmt::format("POOL {}", agent));
    rows.push_back({std::to_string(agent)});
    for (size_t pool = 0; pool < topology.agents().size(); ++pool) {
      const Link link = topology.path(agent, pool).link;
      std::string& cell = rows.back().emplace_back(access_of(link));
      if (!link.kind.empty()) cell += fmt::format(", {}", link.kind);
      if (link.numa_distance) cell += fmt::format(", {}", *link.numa_distance);
    }
  }
  print_table(agent_rows(topology));
  print_text("\nAccess, link and NUMA distance\n");
  print_table(rows);
}

}  // namespace

measure::Topology open_topology(const CommandContext& context, const Flag& api) {
  const std::optional<Api> asked = parse_flag("--api", api, parse_api);
  if (asked == kVulkan) throw flag_error("--api", *api, "only `check` has that route");
  std::vector<Device> devices = context.inventory(true).devices;
  std::erase_if(devices, [](const Device& device) { return device.apis == kVulkan; });
  if (asked && std::ranges::none_of(devices, [&](const Device& device) { return (device.apis & *asked) != 0; }))
    throw flag_error("--api", *api, "reaches no device here; `gpuslice devices` lists their APIs");
  if (devices.empty()) say("found no CUDA, OpenCL or HSA device");
  return {devices, asked};
}

Json agents_json(const measure::Topology& topology) {
  Json list = Json::array();
  for (const Agent& agent : topology.agents()) {
    list.push_back({{"index", list.size()},
                    {"type", type_of(agent)},
                    {"name", agent.device.name()},
                    {"uuid", agent.api ? Json(agent.device.id()) : Json()},
                    {"api", agent.api ? Json(to_string(*agent.api)) : Json()},
                    {"pci", agent.pci ? Json(to_string(*agent.pci)) : Json()},
                    {"numa_node", or_null(agent.numa_node)}});
  }
  return list;
}

std::vector<Row> agent_rows(const measure::Topology& topology) {
  std::vector<Row> rows{{"AGENT", "TYPE", "API", "PCI", "NUMA", "POOL", "SIZE", "GRAIN", "NAME"}};
  for (const Agent& agent : topology.agents()) {
    const std::string index = std::to_string(rows.size() - 1);
    rows.push_back({index, type_of(agent), agent.api ? std::string(to_string(*agent.api)) : "-",
                    agent.pci ? to_string(*agent.pci) : "-", agent.numa_node ? std::to_string(*agent.numa_node) : "-",
                    index, to_string(agent.device.total), grain_of(agent), agent.device.name()});
  }
  return rows;
}

void list_agents(const SurveyOptions& options) {
  const measure::Topology topology = open_topology(CommandContext(), options.api);
  options.json ? print_json({{"agents", agents_json(topology)}}) : print_table(agent_rows(topology));
}

void show_topology(const SurveyOptions& options) {
  measure::Topology topology = open_topology(CommandContext(), options.api);
  options.json ? print_as_json(topology) : print_as_text(topology);
}

}  // namespace gpuslice::cli
