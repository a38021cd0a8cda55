// Vulkan's physical devices, as discovery, `check` and the layer all name them.
#pragma once

#include <vulkan/vulkan_core.h>

#include <vector>

#include "base/device.h"

namespace gpuslice::devices {

/// Vulkan's two calls for a list. Empty on failure.
template <class Item, class Query>
std::vector<Item> vulkan_list(Query query, Item blank = {}) {
  uint32_t count = 0;
  if (query(&count, nullptr) != VK_SUCCESS) return {};
  std::vector<Item> items(count, blank);
  items.resize(query(&count, items.data()) >= VK_SUCCESS ? count : 0);
  return items;
}

#define GPUSLICE_VULKAN(find, handle, name) reinterpret_cast<PFN_##name>((find)(handle, #name))

/// The instance must have asked for Vulkan 1.1. A layer must make this as the instance is made: later, the loader
/// answers with the first layer's functions.
struct VulkanQueries {
  VulkanQueries(PFN_vkGetInstanceProcAddr find, VkInstance instance)
      : properties(GPUSLICE_VULKAN(find, instance, vkGetPhysicalDeviceProperties)),
        more_properties(GPUSLICE_VULKAN(find, instance, vkGetPhysicalDeviceProperties2)),
        heaps(GPUSLICE_VULKAN(find, instance, vkGetPhysicalDeviceMemoryProperties)) {}

  [[nodiscard]] Device describe(VkPhysicalDevice handle) const;

  PFN_vkGetPhysicalDeviceProperties properties;
  PFN_vkGetPhysicalDeviceProperties2 more_properties;
  PFN_vkGetPhysicalDeviceMemoryProperties heaps;
};

/// An instance of the installed loader's, which lasts. Null if there is no loader, or it has no driver.
VkInstance vulkan_instance();
PFN_vkGetInstanceProcAddr vulkan_loader();

}  // namespace gpuslice::devices
