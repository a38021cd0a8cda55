#include "guest/vulkan/objects.h"

#include "guest/vulkan/submit_queue.h"

namespace gpuslice::guest::vulkan {

TraceRing* const trace = gpuslice_trace_1();

std::optional<size_t> Instance::place(VkPhysicalDevice device) const {
  const Device seen = queries.describe(device);
  for (size_t i = 0; i < slice.devices().size(); ++i) {
    if (is_seen_as(slice.devices()[i], seen)) return i;
  }
  return std::nullopt;
}

LogicalDevice::LogicalDevice(Slice& its_slice, size_t its_index, Pacer& its_pacer, VkDevice its_handle,
                             PFN_vkGetDeviceProcAddr next)
    : slice(its_slice), index(its_index), pacer(its_pacer), handle(its_handle), find(next) {}

LogicalDevice::~LogicalDevice() {
  for (const auto& [block, use] : memory) {
    if (use.shared.id != 0) slice.let_go(use.shared);
  }
}

SubmitQueue& LogicalDevice::queue(VkQueue queue) {
  static constinit thread_local Remembered<SubmitQueue> last;
  return last.get(queue, [&]() -> SubmitQueue& {
    const std::scoped_lock lock(queues_mutex_);
    std::unique_ptr<SubmitQueue>& known = queues_[queue];
    if (!known) known = std::make_unique<SubmitQueue>(*this, queue);
    return *known;
  });
}

std::vector<SubmitQueue*> LogicalDevice::queues() {
  const std::scoped_lock lock(queues_mutex_);
  std::vector<SubmitQueue*> all;
  all.reserve(queues_.size());
  for (const auto& [queue, ours] : queues_) all.push_back(ours.get());
  return all;
}

void destroy_instance(Instance& /*owner*/, PFN_vkDestroyInstance /*real*/, VkInstance handle,
                      const VkAllocationCallbacks* allocator) {
  const std::unique_ptr<Instance> last = Objects<Instance>::take(handle);
  reinterpret_cast<PFN_vkDestroyInstance>(last->reals[kRow_vkDestroyInstance])(handle, allocator);
}

void destroy_device(LogicalDevice& owner, PFN_vkDestroyDevice /*real*/, VkDevice handle,
                    const VkAllocationCallbacks* allocator) {
  for (SubmitQueue* queue : owner.queues()) queue->close();
  // The next device may get the same key, and this one's memory is charged until it is gone.
  const std::unique_ptr<LogicalDevice> last = Objects<LogicalDevice>::take(handle);
  reinterpret_cast<PFN_vkDestroyDevice>(last->reals[kRow_vkDestroyDevice])(handle, allocator);
}

VkResult create_semaphore(LogicalDevice& device, PFN_vkCreateSemaphore real, VkDevice handle,
                          const VkSemaphoreCreateInfo* info, const VkAllocationCallbacks* allocator,
                          VkSemaphore* made) {
  if (const VkResult failure = real(handle, info, allocator, made)) return failure;
  const auto* type = in_chain<VkSemaphoreTypeCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO);
  const std::scoped_lock lock(device.mutex);
  if (type != nullptr && type->semaphoreType == VK_SEMAPHORE_TYPE_TIMELINE) device.timelines.insert(*made);
  return VK_SUCCESS;
}

void destroy_semaphore(LogicalDevice& device, PFN_vkDestroySemaphore real, VkDevice handle, VkSemaphore semaphore,
                       const VkAllocationCallbacks* allocator) {
  {
    const std::vector<SubmitQueue*> queues = device.queues();
    const std::scoped_lock lock(device.mutex);
    if (device.timelines.erase(semaphore) != 0) {
      for (SubmitQueue* queue : queues) queue->forget(semaphore);
    }
  }
  real(handle, semaphore, allocator);
}

}  // namespace gpuslice::guest::vulkan
