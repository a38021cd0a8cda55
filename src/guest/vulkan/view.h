// The physical devices as the slice sees them.
#pragma once

#include "guest/vulkan/objects.h"

namespace gpuslice::guest::vulkan {

VkResult enumerate_devices(Instance& instance, PFN_vkEnumeratePhysicalDevices real, VkInstance handle, uint32_t* count,
                           VkPhysicalDevice* into);
/// Each device is a group of its own, since memory and work are counted on one device.
VkResult enumerate_groups(Instance& instance, PFN_vkEnumeratePhysicalDeviceGroups real, VkInstance handle,
                          uint32_t* count, VkPhysicalDeviceGroupProperties* into);

void get_heaps(Instance& instance, PFN_vkGetPhysicalDeviceMemoryProperties real, VkPhysicalDevice device,
               VkPhysicalDeviceMemoryProperties* memory);
void get_budgets(Instance& instance, PFN_vkGetPhysicalDeviceMemoryProperties2 real, VkPhysicalDevice device,
                 VkPhysicalDeviceMemoryProperties2* memory);

}  // namespace gpuslice::guest::vulkan
