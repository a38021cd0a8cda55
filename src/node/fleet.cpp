#include "node/fleet.h"

#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "sched/masks.h"

#define NVML(name) GPUSLICE_FIND(nvml_, name)

namespace gpuslice::node {
namespace {

/// These Xids are a program's own faults, and leave the GPU sound.
constexpr std::array<unsigned long long, 6> kProgramFaults{13, 31, 43, 45, 68, 109};
constexpr Duration kQuietBeforeHealthy = 5s;

}  // namespace

Fleet::Fleet(const Options& options) : options_(options), inventory_(devices::discover(options.state_dir)) {
  for (const std::string& problem : inventory_.problems) say(problem);
  for (size_t i = 0; i < inventory_.devices.size(); ++i) {
    const Device& device = inventory_.devices[i];
    // A pod gets no device files for a GPU that only Vulkan has, and may need OpenCL of a CPU.
    if (device.apis == kVulkan && (device.cpu == 0 || !cards_.empty())) continue;
    if (device.cpu == 0 || options.allow_cpu) cards_.emplace_back(device.id(), std::to_string(i), device);
  }
  if (nvml_ && NVML(nvmlInit_v2)() == NVML_SUCCESS) add_nvidia_details();
  keep_chosen();
  for (Card& card : cards_) {
    if (const auto place = inventory_.places.find(card.id); place != inventory_.places.end())
      locate_hsa(card, place->second);
    if (!card.mig && advertised(card).count == 0)
      throw Error("--device-split-count and --device-memory-scaling leave each part of {} less than 1 MiB", card.id);
  }
  if (options.oversubscribed()) require_swap();
}

/// A cluster's nodes share their settings, so a selector that names none of this node's devices is no error.
void Fleet::keep_chosen() {
  if (options_.devices.empty()) return;
  const auto names = [](const std::string& selector, const Card& card) {
    const bool is_index = selector.size() <= 3 && selector.find_first_not_of("0123456789") == std::string::npos;
    if (is_index) return card.index == selector || card.index.starts_with(selector + ":");
    return card.index == selector || lower(card.id).starts_with(lower(selector)) ||
           lower(card.id).substr(4).starts_with(lower(selector));
  };
  for (const std::string& selector : options_.devices) {
    if (std::ranges::none_of(cards_, [&](const Card& card) { return names(selector, card); }))
      say(fmt::format("--devices '{}': this node has no such device", printable(selector)));
  }
  cards_.remove_if([&](const Card& card) {
    return std::ranges::none_of(options_.devices, [&](const std::string& selector) { return names(selector, card); });
  });
}

Bytes Fleet::advertised(const Card& card) const {
  const uint32_t parts = options_.mode == Mode::kDra ? 1 : options_.split;
  return {split_memory(card.device.total, options_.memory_scaling, parts).count * parts};
}

void Fleet::require_swap() const {
  Bytes backing;
  for (const Card& card : cards_) {
    if (card.mig) continue;
    if (!can_swap(card.device) || card.handle == nullptr) {
      throw Error("--device-memory-scaling above 1 needs swap, and {} ({}) cannot swap: that needs CUDA and NVML",
                  card.id, printable(card.device.name()));
    }
    backing += advertised(card);
  }
  // All of the host's memory: pods that are already running may have taken their part of what is available.
  const Bytes host{static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))};
  if (backing > host) {
    throw Error("--device-memory-scaling needs {} of host memory to swap to, and the host has {}; lower it",
                to_string(backing), to_string(host));
  }
}

void Fleet::add_nvidia_details() {
  unsigned count = 0;
  NVML(nvmlDeviceGetCount_v2)(&count);
  if (NVML(nvmlEventSetCreate)(&events_) != NVML_SUCCESS) events_ = nullptr;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t handle = nullptr;
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> id{};
    if (NVML(nvmlDeviceGetHandleByIndex_v2)(index, &handle) != NVML_SUCCESS ||
        NVML(nvmlDeviceGetUUID)(handle, id.data(), id.size()) != NVML_SUCCESS)
      continue;
    if (events_ == nullptr ||
        NVML(nvmlDeviceRegisterEvents)(handle, nvmlEventTypeXidCriticalError, events_) != NVML_SUCCESS)
      say(fmt::format("{} does not report faults, so it counts as healthy while it answers", id.data()));
    const auto card =
        std::find_if(cards_.begin(), cards_.end(), [&](const Card& each) { return each.id == id.data(); });
    unsigned mig = 0;
    unsigned pending = 0;
    if (NVML(nvmlDeviceGetMigMode)(handle, &mig, &pending) == NVML_SUCCESS && mig == NVML_DEVICE_MIG_ENABLE) {
      if (card != cards_.end()) cards_.erase(card);
      add_instances(handle, index);
    } else if (card != cards_.end()) {
      card->index = std::to_string(index);
      card->handle = handle;
      locate(*card);
    }
  }
}

void Fleet::add_instances(nvmlDevice_t parent, unsigned index) {
  unsigned most = 0;
  NVML(nvmlDeviceGetMaxMigDeviceCount)(parent, &most);
  for (unsigned number = 0; number < most; ++number) {
    nvmlDevice_t instance = nullptr;
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> id{};
    if (NVML(nvmlDeviceGetMigDeviceHandleByIndex)(parent, number, &instance) != NVML_SUCCESS ||
        NVML(nvmlDeviceGetUUID)(instance, id.data(), id.size()) != NVML_SUCCESS)
      continue;
    Card& card = cards_.emplace_back(id.data(), fmt::format("{}:{}", index, number), Device{}, true);
    card.handle = parent;
    locate(card);
  }
}

void Fleet::locate(Card& card) const {
  unsigned minor = 0;
  if (NVML(nvmlDeviceGetMinorNumber)(card.handle, &minor) == NVML_SUCCESS) card.minor = minor;
  nvmlPciInfo_t pci{};
  if (NVML(nvmlDeviceGetPciInfo_v3)(card.handle, &pci) != NVML_SUCCESS) return;
  card.numa = devices::numa_node(devices::PciAddress::at(pci.domain, pci.bus, pci.device));
}

void Fleet::locate_hsa(Card& card, const devices::PciAddress& place) const {
  card.numa = devices::numa_node(place);
  card.minor = devices::render_minor(place);
  const Fraction cap{std::clamp(options_.cores_scaling.millionths / options_.split, 1U, Fraction::kOne)};
  const auto problem = unenforceable(card.device, cap, {0}, kDefaultWeight, Priority::kNormal);
  if (problem && options_.mode != Mode::kDra) {
    throw Error("--device-split-count and --device-cores-scaling give each part a cap of {}: {}", to_string(cap),
                problem->cause);
  }
}

bool Fleet::answers(const Card& card) const {
  // Older drivers lack the field, but still say so if the GPU is lost.
  nvmlFieldValue_t action{.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
  const nvmlReturn_t result = NVML(nvmlDeviceGetFieldValues)(card.handle, 1, &action);
  if (result != NVML_SUCCESS) return result == NVML_ERROR_NOT_SUPPORTED;
  if (action.nvmlReturn == NVML_SUCCESS) return action.value.uiVal == NVML_GPU_RECOVERY_ACTION_NONE;
  nvmlMemory_t memory{};
  const nvmlReturn_t sized = NVML(nvmlDeviceGetMemoryInfo)(card.handle, &memory);
  // The parent of MIG instances, and a GPU with no memory of its own, do not say.
  return sized == NVML_SUCCESS || sized == NVML_ERROR_NO_PERMISSION || sized == NVML_ERROR_NOT_SUPPORTED;
}

void Fleet::check_health() {
  const Time now = Clock::now();
  nvmlEventData_t event{};
  for (int budget = 100;
       budget > 0 && events_ != nullptr && NVML(nvmlEventSetWait_v2)(events_, &event, 0) == NVML_SUCCESS; --budget) {
    if (std::count(kProgramFaults.begin(), kProgramFaults.end(), event.eventData) != 0) continue;
    for (Card& card : cards_) {
      if (card.handle != event.device) continue;
      say(fmt::format("{} reports Xid {}", card.id, event.eventData));
      card.faulted_at = now;
    }
  }
  for (Card& card : cards_) {
    const bool present = !is_masked(card.device) || !card.minor || access(card.render_node().c_str(), F_OK) == 0;
    const bool healthy =
        card.handle == nullptr ? present : now - card.faulted_at > kQuietBeforeHealthy && answers(card);
    if (card.healthy.exchange(healthy) == healthy) continue;
    say(fmt::format("{} is {}", card.id, healthy ? "healthy again" : "unhealthy"));
    ++generation_;
  }
}

}  // namespace gpuslice::node
