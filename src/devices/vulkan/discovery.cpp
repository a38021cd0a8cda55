#include <algorithm>

#include "base/detach.h"
#include "devices/inventory.h"
#include "devices/library.h"
#include "devices/vulkan/census.h"

namespace gpuslice::devices {

PFN_vkGetInstanceProcAddr vulkan_loader() {
  static const Library loader("libvulkan.so.1");
  return loader ? GPUSLICE_FIND(loader, vkGetInstanceProcAddr) : nullptr;
}

VkInstance vulkan_instance() {
  static auto* const instance = [] {
    setenv("NODEVICE_SELECT", "1", 1);  // Mesa's layer would look for a display, and could hide devices
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance made = nullptr;
    const bool works = vulkan_loader() != nullptr &&
                       GPUSLICE_VULKAN(vulkan_loader(), nullptr, vkCreateInstance)(&info, nullptr, &made) == VK_SUCCESS;
    return works ? made : nullptr;
  }();
  return instance;
}

void add_vulkan_devices(Inventory& inventory) {
  drop_stderr();  // drivers for hardware that is not there complain
  VkInstance instance = vulkan_instance();
  if (instance == nullptr) return;
  const auto enumerate = GPUSLICE_VULKAN(vulkan_loader(), instance, vkEnumeratePhysicalDevices);
  const auto first_own = static_cast<ptrdiff_t>(inventory.devices.size());
  for (VkPhysicalDevice handle :
       vulkan_list<VkPhysicalDevice>([&](auto... list) { return enumerate(instance, list...); })) {
    const Device seen = VulkanQueries(vulkan_loader(), instance).describe(handle);
    const auto known =
        std::ranges::find_if(inventory.devices, [&](const Device& each) { return is_seen_as(each, seen); });
    if (known != inventory.devices.end()) {
      known->apis |= kVulkan;
    } else {
      inventory.devices.push_back(seen);
      inventory.in_use.emplace_back();
    }
  }
  std::stable_partition(inventory.devices.begin() + first_own, inventory.devices.end(),
                        [](const Device& device) { return device.cpu == 0; });
}

}  // namespace gpuslice::devices
