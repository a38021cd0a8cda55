// Memory in device-local heaps is charged. Memory that passes by a descriptor is charged once, while anyone has it.
#pragma once

#include "guest/vulkan/objects.h"

namespace gpuslice::guest::vulkan {

VkResult allocate_memory(LogicalDevice& device, PFN_vkAllocateMemory real, VkDevice handle,
                         const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                         VkDeviceMemory* made);
void free_memory(LogicalDevice& device, PFN_vkFreeMemory real, VkDevice handle, VkDeviceMemory memory,
                 const VkAllocationCallbacks* allocator);
VkResult export_memory(LogicalDevice& device, PFN_vkGetMemoryFdKHR real, VkDevice handle,
                       const VkMemoryGetFdInfoKHR* info, int* fd);

}  // namespace gpuslice::guest::vulkan
