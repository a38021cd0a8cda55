#include "devices/pci.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace gpuslice::devices {

std::string to_string(const PciAddress& address) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{}", address.domain, address.bdf >> 8U, address.bdf >> 3U & 31U,
                     address.bdf & 7U);
}

std::optional<int> numa_node(const PciAddress& address) {
  int node = -1;
  std::ifstream file(fmt::format("/sys/bus/pci/devices/{}/numa_node", to_string(address)));
  return file >> node && node >= 0 ? std::optional(node) : std::nullopt;
}

std::optional<int> numa_distance(int from, int to, const std::string& root) {
  const auto directory = [&](int node) { return fmt::format("{}/sys/devices/system/node/node{}", root, node); };
  // The file has one distance for each node that exists, and their numbers may have gaps.
  std::ifstream distances(directory(from) + "/distance");
  int distance = 0;
  for (int node = 0; node <= to; ++node) {
    if (node == to || std::filesystem::exists(directory(node))) distances >> distance;
  }
  return distances ? std::optional(distance) : std::nullopt;
}

std::optional<unsigned> render_minor(const PciAddress& address, const std::string& root) {
  std::error_code none;
  for (const auto& node : std::filesystem::directory_iterator(root + "/sys/class/kfd/kfd/topology/nodes", none)) {
    std::map<std::string, uint64_t> properties;
    std::ifstream file(node.path() / "properties");
    for (std::string name; file >> name;) file >> properties[name];
    if (properties["simd_count"] != 0 && properties["domain"] == address.domain &&
        properties["location_id"] == address.bdf)
      return static_cast<unsigned>(properties["drm_render_minor"]);
  }
  return std::nullopt;
}

}  // namespace gpuslice::devices
