#include "base/device.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice {
namespace {

/// Longer runs of digits are read as the start of a UUID.
constexpr size_t kMaxIndexDigits = 3;

std::optional<size_t> as_index(std::string_view text) {
  size_t index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  if (error != std::errc{} || end != text.end() || text.size() > kMaxIndexDigits) return std::nullopt;
  return index;
}

/// As CUDA reads one: after any spaces and a sign, and up to the first character that is no digit.
std::optional<size_t> leading_index(std::string_view text) {
  const std::string whole(text);
  char* end = nullptr;
  const size_t index = std::strtoul(whole.c_str(), &end, 10);
  return end != whole.c_str() ? std::optional(index) : std::nullopt;
}

/// An AMD GPU's UUID holds the 16 digits of its serial number. rocminfo prints them after "GPU-", rocm-smi after "0x"
/// and without leading zeros, and amd-smi spreads them over a UUID of its own.
bool has_serial(const Device& device, std::string wanted) {
  if (wanted.starts_with("gpu-")) wanted.erase(0, 4);
  if (wanted.starts_with("0x")) wanted = fmt::format("{:0>16}", wanted.substr(2));
  if (wanted.size() == 36 && wanted.substr(8, 13) == "-0000-1000-80")
    wanted = wanted.substr(0, 2) + wanted.substr(21, 2) + wanted.substr(24);
  const std::string serial(device.uuid.bytes.begin(), device.uuid.bytes.end());
  return is_masked(device) && !wanted.empty() && lower(serial).starts_with(wanted);
}

std::vector<size_t> matches(std::span<const Device> devices, std::string_view selector) {
  const std::string wanted = lower(trim(selector));
  std::vector<size_t> found;
  if (const auto index = as_index(wanted)) {
    if (*index < devices.size()) found.push_back(*index);
    return found;
  }
  for (size_t i = 0; i < devices.size() && !wanted.empty(); ++i) {
    if (lower(devices[i].id()).starts_with(wanted) || to_string(devices[i].uuid).starts_with(wanted)) {
      found.push_back(i);
    }
  }
  if (!found.empty()) return found;
  for (size_t i = 0; i < devices.size(); ++i) {
    if (has_serial(devices[i], wanted)) found.push_back(i);
  }
  return found;
}

}  // namespace

Uuid Uuid::from_bytes(const void* sixteen_bytes) {
  Uuid uuid;
  std::memcpy(uuid.bytes.data(), sixteen_bytes, uuid.bytes.size());
  return uuid;
}

Uuid Uuid::from_description(std::string_view description) {
  const uint64_t first = stable_hash(description);
  const std::array halves{first, stable_hash(description, first)};
  return from_bytes(halves.data());
}

std::string to_string(const Uuid& uuid) {
  std::string text;
  for (size_t i = 0; i < uuid.bytes.size(); ++i) {
    text += fmt::format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid.bytes[i]);
  }
  return text;
}

std::string Device::name() const { return {name_bytes.data(), strnlen(name_bytes.data(), name_bytes.size())}; }

void Device::set_name(std::string_view name) {
  name_bytes = {};
  name.copy(name_bytes.data(), name_bytes.size() - 1);
}

std::string Device::id() const { return (cpu != 0 ? "CPU-" : "GPU-") + to_string(uuid); }

Uuid Device::hardware() const { return cpu == kHostCpu ? Uuid::from_description("the host's CPU") : uuid; }

std::string_view to_string(Api api) {
  return api == kCuda ? "cuda" : api == kHsa ? "hsa" : api == kVulkan ? "vulkan" : "opencl";
}

Api parse_api(std::string_view text) {
  for (const Api api : kApis) {
    if (lower(trim(text)) == to_string(api)) return api;
  }
  throw Error("must be cuda, opencl, hsa or vulkan");
}

std::vector<std::string_view> api_names(uint32_t apis) {
  std::vector<std::string_view> names;
  for (const Api api : kApis) {
    if ((apis & api) != 0) names.push_back(to_string(api));
  }
  return names;
}

std::vector<size_t> usual_devices(std::span<const Device> devices) {
  const auto rank = [](const Device& device) { return std::pair(device.apis == kVulkan, device.cpu != 0); };
  std::vector<size_t> indices;
  for (size_t i = 0; i < devices.size(); ++i) {
    if (rank(devices[i]) == rank(*std::ranges::min_element(devices, {}, rank))) indices.push_back(i);
  }
  return indices;
}

size_t select_device(std::span<const Device> devices, std::string_view selector) {
  const std::vector<size_t> found = matches(devices, selector);
  if (found.empty()) throw Error("no such device; `gpuslice devices` lists the {} here", devices.size());
  if (found.size() > 1) throw Error("matches {} devices; give more of the UUID", found.size());
  return found.front();
}

std::vector<size_t> visible_to(Api api, std::span<const Device> devices, const char* value) {
  std::vector<size_t> indices;
  std::vector<Device> counted;
  for (size_t i = 0; i < devices.size(); ++i) {
    if ((devices[i].apis & api) == 0) continue;
    indices.push_back(i);
    counted.push_back(devices[i]);
  }
  if (value == nullptr) return indices;

  std::vector<size_t> visible;
  const bool by_index = leading_index(value).has_value();
  for (std::string_view list = value; !list.empty();) {
    const std::string_view item = take_item(list, ",");
    const std::optional<size_t> index = leading_index(item);
    const std::vector<size_t> found = matches(counted, index ? std::to_string(*index) : item);
    if (found.size() != 1 || index.has_value() != by_index || index >= counted.size()) break;
    if (std::count(visible.begin(), visible.end(), indices[found.front()]) != 0) return {};
    visible.push_back(indices[found.front()]);
  }
  return visible;
}

}  // namespace gpuslice
