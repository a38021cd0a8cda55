// A Vulkan compute program, as a library that tests drive through vk.py. It uses the first device.
#include <vulkan/vulkan.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "spin_shader.h"

#define API extern "C" __attribute__((visibility("default")))
#define FIND(name) reinterpret_cast<PFN_##name>(vkGetDeviceProcAddr(device, #name))

namespace {

constexpr VkExternalMemoryHandleTypeFlagBits kByDescriptor = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;

VkInstance instance;
VkPhysicalDevice physical;
VkDevice device;
VkQueue queue;
VkSemaphore timeline;
VkFence fence;
VkBuffer result;
VkDeviceMemory result_memory;
VkDescriptorSetLayout set_layout;
VkDescriptorPool set_pool;
VkDescriptorSet set;
VkPipelineLayout layout;
VkPipeline pipeline;
VkCommandPool pool;
VkCommandBuffer commands;

void must(VkResult status) {
  if (status == VK_SUCCESS) return;
  (void)std::fprintf(stderr, "Vulkan error %d\n", status);
  std::_Exit(1);
}

void make_pipeline() {
  const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo bindings{
      VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, {}, 0, 1, &binding};
  must(vkCreateDescriptorSetLayout(device, &bindings, nullptr, &set_layout));
  const VkPushConstantRange steps{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(uint32_t)};
  const VkPipelineLayoutCreateInfo parts{
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, {}, 0, 1, &set_layout, 1, &steps};
  must(vkCreatePipelineLayout(device, &parts, nullptr, &layout));
  const VkShaderModuleCreateInfo code{
      VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, {}, 0, sizeof kSpinShader, kSpinShader};
  VkShaderModule shader = nullptr;
  must(vkCreateShaderModule(device, &code, nullptr, &shader));
  const VkComputePipelineCreateInfo whole{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage =
          {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, {}, 0, VK_SHADER_STAGE_COMPUTE_BIT, shader, "main"},
      .layout = layout};
  must(vkCreateComputePipelines(device, nullptr, 1, &whole, nullptr, &pipeline));
  vkDestroyShaderModule(device, shader, nullptr);

  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
  const VkDescriptorPoolCreateInfo sizes{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, {}, 0, 1, 1, &size};
  must(vkCreateDescriptorPool(device, &sizes, nullptr, &set_pool));
  const VkDescriptorSetAllocateInfo one{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, {}, set_pool, 1, &set_layout};
  must(vkAllocateDescriptorSets(device, &one, &set));
  const VkDescriptorBufferInfo buffer{result, 0, VK_WHOLE_SIZE};
  const VkWriteDescriptorSet write{VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, {}, set,    0, 0, 1,
                                   VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,      {}, &buffer};
  vkUpdateDescriptorSets(device, 1, &write, 0, nullptr);
}

}  // namespace

/// How many devices and groups there are. With `minor` 0, it asks for no version and counts no groups.
API VkResult start(uint32_t minor, uint32_t* devices, uint32_t* groups) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_MAKE_API_VERSION(0, 1, minor, 0)};
  const VkInstanceCreateInfo info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, {}, 0, minor != 0 ? &application : nullptr};
  if (const VkResult failure = vkCreateInstance(&info, nullptr, &instance)) return failure;
  vkEnumeratePhysicalDevices(instance, devices, nullptr);
  if (minor != 0) vkEnumeratePhysicalDeviceGroups(instance, groups, nullptr);
  uint32_t one = 1;
  vkEnumeratePhysicalDevices(instance, &one, &physical);
  return VK_SUCCESS;
}

/// `fd` is a descriptor to import, -1 for none, or -2 for memory that can be exported.
API VkResult allocate(uint64_t size, int fd, VkDeviceMemory* made) {
  VkPhysicalDeviceMemoryProperties all{};
  vkGetPhysicalDeviceMemoryProperties(physical, &all);
  const VkExportMemoryAllocateInfo out{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, {}, kByDescriptor};
  const VkImportMemoryFdInfoKHR in{VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, {}, kByDescriptor, fd};
  VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, {}, size};
  if (fd != -1) info.pNext = fd >= 0 ? static_cast<const void*>(&in) : &out;
  while ((std::span(all.memoryTypes)[info.memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) == 0)
    ++info.memoryTypeIndex;
  return vkAllocateMemory(device, &info, nullptr, made);
}

API void release(VkDeviceMemory memory) { vkFreeMemory(device, memory, nullptr); }

API int export_memory(VkDeviceMemory memory) {
  const VkMemoryGetFdInfoKHR info{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, {}, memory, kByDescriptor};
  int fd = -1;
  must(FIND(vkGetMemoryFdKHR)(device, &info, &fd));
  return fd;
}

/// The first heap's size, budget and use.
API void heap(std::array<uint64_t, 3>* figures) {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &budget};
  vkGetPhysicalDeviceMemoryProperties2(physical, &all);
  *figures = {all.memoryProperties.memoryHeaps[0].size, budget.heapBudget[0], budget.heapUsage[0]};
}

API VkResult open_device() {
  const float priority = 1;
  const VkDeviceQueueCreateInfo one{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, {}, 0, 0, 1, &priority};
  const VkPhysicalDeviceTimelineSemaphoreFeatures feature{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES,
                                                          nullptr, VK_TRUE};
  const char* extension = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
  const VkDeviceCreateInfo info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &feature, 0, 1, &one, 0, {}, 1, &extension};
  if (const VkResult failure = vkCreateDevice(physical, &info, nullptr, &device)) return failure;
  vkGetDeviceQueue(device, 0, 0, &queue);
  const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, {}, VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo semaphore{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  must(vkCreateSemaphore(device, &semaphore, nullptr, &timeline));
  const VkFenceCreateInfo plain{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  must(vkCreateFence(device, &plain, nullptr, &fence));
  const VkBufferCreateInfo word{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, {}, 0, 4, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
  must(vkCreateBuffer(device, &word, nullptr, &result));
  must(allocate(4096, -1, &result_memory));
  must(vkBindBufferMemory(device, result, result_memory, 0));
  const VkCommandPoolCreateInfo commands_pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  must(vkCreateCommandPool(device, &commands_pool, nullptr, &pool));
  make_pipeline();
  return VK_SUCCESS;
}

/// What each later submission runs: this many dispatches, one after another.
API void record(uint32_t dispatches, uint32_t steps) {
  const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, {}, pool, {}, 1};
  must(vkAllocateCommandBuffers(device, &one, &commands));
  const VkCommandBufferBeginInfo begin{
      VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, {}, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  must(vkBeginCommandBuffer(commands, &begin));
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, nullptr);
  vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof steps, &steps);
  const VkMemoryBarrier in_order{
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, {}, VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_SHADER_READ_BIT};
  constexpr VkPipelineStageFlags kStage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  for (uint32_t i = 0; i < dispatches; ++i) {
    vkCmdDispatch(commands, 1, 1, 1);
    vkCmdPipelineBarrier(commands, kStage, kStage, 0, 1, &in_order, 0, nullptr, 0, nullptr);
  }
  must(vkEndCommandBuffer(commands));
}

/// Unless `after` is zero, each waits for the timeline to reach it. Returns the seconds that the calls took.
API double submit(uint32_t count, uint64_t after, bool with_fence) {
  const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  const VkTimelineSemaphoreSubmitInfo values{VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, {}, 1, &after};
  const VkSubmitInfo batch{VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           after != 0 ? &values : nullptr,
                           after != 0 ? 1U : 0U,
                           &timeline,
                           &stage,
                           1,
                           &commands};
  const auto began = std::chrono::steady_clock::now();
  for (uint32_t i = 1; i <= count; ++i)
    must(vkQueueSubmit(queue, 1, &batch, with_fence && i == count ? fence : nullptr));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

API void signal_timeline(uint64_t value) {
  const VkSemaphoreSignalInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, {}, timeline, value};
  must(vkSignalSemaphore(device, &info));
}

API void finish(bool by_fence) {
  must(by_fence ? vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX) : vkQueueWaitIdle(queue));
  if (by_fence) must(vkResetFences(device, 1, &fence));
}

API void close_all() {
  must(vkDeviceWaitIdle(device));
  vkDestroyCommandPool(device, pool, nullptr);
  vkDestroyPipeline(device, pipeline, nullptr);
  vkDestroyPipelineLayout(device, layout, nullptr);
  vkDestroyDescriptorPool(device, set_pool, nullptr);
  vkDestroyDescriptorSetLayout(device, set_layout, nullptr);
  vkDestroyBuffer(device, result, nullptr);
  release(result_memory);
  vkDestroyFence(device, fence, nullptr);
  vkDestroySemaphore(device, timeline, nullptr);
  vkDestroyDevice(device, nullptr);
  vkDestroyInstance(instance, nullptr);
}
