// Where a device sits in the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gpuslice::devices {

struct PciAddress {
  uint32_t domain = 0;
  /// The bus, the device and the function, in 8, 5 and 3 bits.
  uint32_t bdf = 0;

  bool operator==(const PciAddress&) const = default;
  static constexpr PciAddress at(uint32_t domain, uint32_t bus, uint32_t device, uint32_t function = 0) {
    return {domain, bus << 8U | device << 3U | function};
  }
};

/// "0000:01:00.0"
std::string to_string(const PciAddress& address);

/// Nothing if the kernel does not say.
std::optional<int> numa_node(const PciAddress& address);
std::optional<int> numa_distance(int from, int to, const std::string& root = "");
/// N of /dev/dri/renderDN, for an AMD GPU or a partition of one. `root` is for tests.
std::optional<unsigned> render_minor(const PciAddress& address, const std::string& root = "");

}  // namespace gpuslice::devices
