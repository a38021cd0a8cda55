// What a device is, whichever APIs reach it, and how people name one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace gpuslice {

struct Uuid {
  std::array<uint8_t, 16> bytes{};

  bool operator==(const Uuid&) const = default;
  [[nodiscard]] bool zero() const { return *this == Uuid{}; }
  static Uuid from_bytes(const void* sixteen_bytes);
  /// A stable stand-in for a UUID that a device does not have.
  static Uuid from_description(std::string_view description);
};

/// Hexadecimal, in groups of 8-4-4-4-12.
std::string to_string(const Uuid& uuid);

/// Bits of Device::apis.
enum Api : uint32_t { kCuda = 1, kOpenCl = 2, kHsa = 4, kVulkan = 8 };

/// Device::cpu for the first CPU device of an OpenCL platform. Each driver has its own name and UUID for it.
constexpr uint16_t kHostCpu = 2;

/// Plain data, because state files hold it.
struct Device {
  Uuid uuid;
  Bytes total;
  uint32_t apis = 0;
  /// Zero for a GPU. See kHostCpu.
  uint16_t cpu = 0;
  /// Compute units; known only for HSA.
  uint16_t units = 0;
  std::array<char, 80> name_bytes{};
  /// Likewise: its PCI domain and address, 16 bits each, and how many dies its units are dealt out to.
  uint32_t pci = 0;
  uint32_t dies = 0;

  [[nodiscard]] std::string name() const;
  void set_name(std::string_view name);
  /// The UUID as people see it: "GPU-..." as in nvidia-smi, or "CPU-...".
  [[nodiscard]] std::string id() const;
  /// Devices for which this is equal share their memory and their time.
  [[nodiscard]] Uuid hardware() const;
};

inline bool can_swap(const Device& device) { return (device.apis & kCuda) != 0; }

/// Its cap is a mask of compute units, and it takes no turns.
inline bool is_masked(const Device& device) { return (device.apis & kHsa) != 0; }

/// Whether Vulkan's `seen` is that device. AMD's drivers each have their own UUID for one.
inline bool is_seen_as(const Device& device, const Device& seen) {
  return device.uuid == seen.uuid || (is_masked(device) && seen.pci != 0 && device.pci == seen.pci);
}

/// In order of preference.
inline constexpr std::array kApis{kCuda, kHsa, kOpenCl, kVulkan};

std::string_view to_string(Api api);
Api parse_api(std::string_view text);
std::vector<std::string_view> api_names(uint32_t apis);

/// The devices that a slice is given unless it names one: GPUs before CPUs, and any other before one that only Vulkan
/// has.
std::vector<size_t> usual_devices(std::span<const Device> devices);

/// The index of the device that an index, a UUID or a unique prefix of one names.
size_t select_device(std::span<const Device> devices, std::string_view selector);

/// Which of `devices` a list such as CUDA_VISIBLE_DEVICES shows, in its order; with no list, all that have the API. As
/// in CUDA, indices count that API's devices only, the list ends at its first bad item or at a change between indices
/// and UUIDs, and a repeated device empties it.
std::vector<size_t> visible_to(Api api, std::span<const Device> devices, const char* value);

}  // namespace gpuslice
