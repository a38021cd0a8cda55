// Runs a program, which the preloaded guest has handed over, under the limits in HAMi's variables.
#include <algorithm>
#include <numeric>

#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/launch.h"

namespace gpuslice::cli {
namespace {

/// Unset, empty and zero all mean no limit.
template <class Parser>
auto variable(const std::string& name, Parser parser) -> std::optional<decltype(parser(""))> {
  const char* value = getenv(name.c_str());
  const std::string text = lower(trim(value != nullptr ? value : ""));
  const size_t after_zeros = text.find_first_not_of('0');
  if (after_zeros == std::string::npos ||
      (after_zeros > 0 && text.find_first_not_of("kmg%", after_zeros) == std::string::npos))
    return std::nullopt;
  return parse_flag(name, text, parser);
}

Bytes parse_limit(const std::string& text) { return parse_size(std::isdigit(text.back()) != 0 ? text + "B" : text); }

uint32_t parse_share(const std::string& text) {
  return parse_count(text.ends_with('%') ? text.substr(0, text.size() - 1) : text, UINT32_MAX);
}

}  // namespace

int adopt(const std::string& program, const std::vector<std::string>& words) {
  const std::vector<Device> devices = CommandContext().inventory(false).devices;
  std::vector<size_t> indices = visible_to(kCuda, devices, getenv("CUDA_VISIBLE_DEVICES"));
  if (visible_to(kCuda, devices, nullptr).empty()) {
    indices.resize(devices.size());
    std::iota(indices.begin(), indices.end(), 0);
    if (!devices.empty() && devices.front().apis != kVulkan)
      std::erase_if(indices, [&](size_t index) { return devices[index].apis == kVulkan; });
  }
  // The guest stays loaded, and refuses NVIDIA memory should the program find a device after all.
  if (indices.empty()) return become_deviceless(program, words);

  RunOptions options{{}, std::nullopt, words, program};
  const std::string& stem = options.settings.limits_source = "CUDA_DEVICE_MEMORY_LIMIT";
  const auto on_all = variable(stem, parse_limit);
  for (const size_t index : indices) {
    const auto own = variable(fmt::format("{}_{}", stem, options.devices.size()), parse_limit);
    options.devices.push_back(std::to_string(index));
    options.settings.limits[index] = std::min(own.value_or(on_all.value_or(Bytes{})), devices[index].total);
  }
  if (const auto share = variable("CUDA_DEVICE_SM_LIMIT", parse_share); share && *share < 100)
    options.settings.compute = fmt::format("{}%", *share);
  return run(options);
}

}  // namespace gpuslice::cli
