#include "guest/vulkan/view.h"

#include <algorithm>

namespace gpuslice::guest::vulkan {
namespace {

template <class Item, class Store>
VkResult answer(const std::vector<VkPhysicalDevice>& devices, uint32_t* count, Item* into, Store store) {
  const auto all = static_cast<uint32_t>(devices.size());
  *count = into != nullptr ? std::min(*count, all) : all;
  for (uint32_t i = 0; into != nullptr && i < *count; ++i) store(into[i], devices[i]);
  return *count < all ? VK_INCOMPLETE : VK_SUCCESS;
}

void narrow(const Instance& instance, VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties& memory,
            VkPhysicalDeviceMemoryBudgetPropertiesEXT* budgets) {
  const std::optional<size_t> index = instance.place(device);
  const std::optional<Bytes> limit = index ? instance.slice.limit(*index) : std::nullopt;
  for (uint32_t i = 0; limit && i < memory.memoryHeapCount; ++i) {
    VkMemoryHeap& heap = std::span(memory.memoryHeaps)[i];
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
    // A smaller heap is a window on the large one, and keeps its own figures.
    const bool whole = heap.size >= limit->count || heap.size > instance.slice.devices()[*index].total.count / 2;
    heap.size = std::min(heap.size, limit->count);
    if (budgets == nullptr || !whole) continue;
    std::span(budgets->heapBudget)[i] = heap.size;
    std::span(budgets->heapUsage)[i] = (*limit - instance.slice.available(*index)).count;
  }
}

}  // namespace

VkResult enumerate_devices(Instance& instance, PFN_vkEnumeratePhysicalDevices real, VkInstance handle, uint32_t* count,
                           VkPhysicalDevice* into) {
  auto visible = devices::vulkan_list<VkPhysicalDevice>([&](auto... list) { return real(handle, list...); });
  std::erase_if(visible, [&](VkPhysicalDevice device) { return !instance.place(device); });
  return answer(visible, count, into, [](VkPhysicalDevice& item, VkPhysicalDevice device) { item = device; });
}

VkResult enumerate_groups(Instance& instance, PFN_vkEnumeratePhysicalDeviceGroups real, VkInstance handle,
                          uint32_t* count, VkPhysicalDeviceGroupProperties* into) {
  std::vector<VkPhysicalDevice> visible;
  for (const auto& group :
       devices::vulkan_list([&](auto... list) { return real(handle, list...); },
                            VkPhysicalDeviceGroupProperties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_GROUP_PROPERTIES})) {
    for (VkPhysicalDevice device : std::span(group.physicalDevices).first(group.physicalDeviceCount)) {
      if (instance.place(device)) visible.push_back(device);
    }
  }
  return answer(visible, count, into, [](VkPhysicalDeviceGroupProperties& item, VkPhysicalDevice device) {
    item = {item.sType, item.pNext, 1, {device}, VK_FALSE};
  });
}

void get_heaps(Instance& instance, PFN_vkGetPhysicalDeviceMemoryProperties real, VkPhysicalDevice device,
               VkPhysicalDeviceMemoryProperties* memory) {
  real(device, memory);
  narrow(instance, device, *memory, nullptr);
}

void get_budgets(Instance& instance, PFN_vkGetPhysicalDeviceMemoryProperties2 real, VkPhysicalDevice device,
                 VkPhysicalDeviceMemoryProperties2* memory) {
  real(device, memory);
  narrow(instance, device, memory->memoryProperties,
         in_chain<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
             memory->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT));
}

}  // namespace gpuslice::guest::vulkan
