#include "guest/vulkan/memory.h"

#include "guest/shared_descriptor.h"

namespace gpuslice::guest::vulkan {
namespace {

bool is_on_device(const LogicalDevice& device, const VkMemoryAllocateInfo& info) {
  const auto* host =
      in_chain<VkImportMemoryHostPointerInfoEXT>(info.pNext, VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT);
  if (info.memoryTypeIndex >= device.heaps.memoryTypeCount || (host != nullptr && host->handleType != 0)) return false;
  const uint32_t heap = std::span(device.heaps.memoryTypes)[info.memoryTypeIndex].heapIndex;
  return (std::span(device.heaps.memoryHeaps)[heap].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0;
}

/// Nothing if the limit refuses it.
std::optional<LogicalDevice::Memory> reserve(LogicalDevice& device, const VkMemoryAllocateInfo& info) {
  Slice& slice = device.slice;
  const Bytes size{info.allocationSize};
  LogicalDevice::Memory memory{.shared = {.device = device.index}};
  const auto* given = in_chain<VkImportMemoryFdInfoKHR>(info.pNext, VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR);
  if (given != nullptr && given->handleType != 0) {
    memory.shared = {device.index, block_id_of(given->fd), size, true};
    if (!slice.hold(memory.shared)) return std::nullopt;
    return memory;
  }
  memory.charge = Charge(slice, device.index, size);
  if (!memory.charge) return std::nullopt;
  // It was only asked here, since that driver may answer a refusal with the host's memory.
  if (device.counted_at_ioctl) memory.charge = {};
  return memory;
}

}  // namespace

VkResult allocate_memory(LogicalDevice& device, PFN_vkAllocateMemory real, VkDevice handle,
                         const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                         VkDeviceMemory* made) {
  gpuslice_allocation_3()->refused_at = kLongAgo;
  if (!is_on_device(device, *info)) return real(handle, info, allocator, made);
  std::optional<LogicalDevice::Memory> memory = reserve(device, *info);
  if (!memory) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (const VkResult failure = real(handle, info, allocator, made)) {
    if (memory->shared.id != 0) device.slice.let_go(memory->shared);
    return failure;
  }
  const std::scoped_lock lock(device.mutex);
  device.memory[*made] = std::move(*memory);
  return VK_SUCCESS;
}

void free_memory(LogicalDevice& device, PFN_vkFreeMemory real, VkDevice handle, VkDeviceMemory memory,
                 const VkAllocationCallbacks* allocator) {
  // First, since another thread may then be given the same handle. Its charge ends with `entry`.
  std::unique_lock lock(device.mutex);
  const auto entry = device.memory.extract(memory);
  lock.unlock();
  if (entry && entry.mapped().shared.id != 0) device.slice.let_go(entry.mapped().shared);
  real(handle, memory, allocator);
}

VkResult export_memory(LogicalDevice& device, PFN_vkGetMemoryFdKHR real, VkDevice handle,
                       const VkMemoryGetFdInfoKHR* info, int* fd) {
  if (const VkResult failure = real(handle, info, fd)) return failure;
  const std::scoped_lock lock(device.mutex);
  const auto known = device.memory.find(info->memory);
  if (known == device.memory.end()) return VK_SUCCESS;
  SharedBlock& shared = known->second.shared;
  if (shared.id == 0) {
    shared.id = new_block_id();
    (void)device.slice.hold(shared);
  }
  mark_descriptor(*fd, shared.id);
  return VK_SUCCESS;
}

}  // namespace gpuslice::guest::vulkan
