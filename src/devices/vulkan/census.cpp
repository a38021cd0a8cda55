#include "devices/vulkan/census.h"

#include <algorithm>

#include "devices/pci.h"

namespace gpuslice::devices {

Device VulkanQueries::describe(VkPhysicalDevice handle) const {
  constexpr uint32_t kAmd = 0x1002;
  VkPhysicalDevicePCIBusInfoPropertiesEXT place{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
  VkPhysicalDeviceIDProperties identity{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &identity};
  const VkPhysicalDeviceProperties& basics = all.properties;
  properties(handle, &all.properties);
  if (basics.vendorID == kAmd) identity.pNext = &place;
  if (basics.apiVersion >= VK_API_VERSION_1_1) more_properties(handle, &all);

  Device device{
      .uuid = Uuid::from_bytes(static_cast<const uint8_t*>(identity.deviceUUID)),
      .apis = kVulkan,
      .cpu = static_cast<uint16_t>(basics.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU),
      .pci = place.pciDomain << 16U | PciAddress::at(0, place.pciBus, place.pciDevice, place.pciFunction).bdf};
  device.set_name(static_cast<const char*>(basics.deviceName));
  if (device.uuid.zero()) device.uuid = Uuid::from_description("vulkan\n" + device.name());
  VkPhysicalDeviceMemoryProperties memory{};
  heaps(handle, &memory);
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps).first(memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) device.total = std::max(device.total, Bytes{heap.size});
  }
  return device;
}

}  // namespace gpuslice::devices
