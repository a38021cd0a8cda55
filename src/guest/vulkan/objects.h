// The instances and devices that the program has made through the layer.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <tuple>

#include "devices/vulkan/census.h"
#include "guest/per_process.h"
#include "guest/slice.h"
#include "guest/trace.h"

namespace gpuslice::guest::vulkan {

extern TraceRing* const trace;

enum Row : size_t {
#define INSTANCE(name, handler) kRow_##name,
#define DEVICE INSTANCE
#include "guest/vulkan/calls.def"
#undef DEVICE
#undef INSTANCE
  kRows
};

/// The next layer's function for each row.
using Reals = std::array<PFN_vkVoidFunction, kRows>;

struct Instance {
  Slice& slice;
  VkInstance handle;
  PFN_vkGetInstanceProcAddr find;
  devices::VulkanQueries queries{find, handle};
  Reals reals{};

  /// Which of the slice's devices it is.
  [[nodiscard]] std::optional<size_t> place(VkPhysicalDevice device) const;
};

class SubmitQueue;

struct LogicalDevice {
  LogicalDevice(Slice& its_slice, size_t its_index, Pacer& its_pacer, VkDevice its_handle,
                PFN_vkGetDeviceProcAddr next);
  LogicalDevice(const LogicalDevice&) = delete;
  LogicalDevice& operator=(const LogicalDevice&) = delete;
  ~LogicalDevice();

  SubmitQueue& queue(VkQueue queue);
  /// In an order that does not change.
  std::vector<SubmitQueue*> queues();

  Slice& slice;
  const size_t index;
  Pacer& pacer;
  VkDevice handle;
  PFN_vkGetDeviceProcAddr find;
  Reals reals{};
  // The calls that we make ourselves.
#define GPUSLICE_CALL(name) const PFN_##name name = GPUSLICE_VULKAN(find, handle, name)
  GPUSLICE_CALL(vkCreateFence);
  GPUSLICE_CALL(vkDestroyFence);
  GPUSLICE_CALL(vkGetFenceStatus);
  GPUSLICE_CALL(vkGetSemaphoreCounterValue);
  GPUSLICE_CALL(vkGetSemaphoreCounterValueKHR);
  GPUSLICE_CALL(vkQueueSubmit);
  GPUSLICE_CALL(vkQueueWaitIdle);
  GPUSLICE_CALL(vkResetFences);
#undef GPUSLICE_CALL

  VkPhysicalDeviceMemoryProperties heaps{};
  /// NVIDIA's memory is counted where it leaves the process, so the layer must not count it again.
  bool counted_at_ioctl = false;

  struct Memory {
    Charge charge;
    /// Its ID is zero until it is exported or imported.
    SharedBlock shared;
  };
  /// It guards what follows, and the queues' accounts of their work. Nobody blocks in the driver with it.
  std::mutex mutex;
  std::map<VkDeviceMemory, Memory> memory;
  std::set<VkSemaphore> timelines;

 private:
  std::mutex queues_mutex_;
  std::map<VkQueue, std::unique_ptr<SubmitQueue>> queues_;
};

/// How many instances and devices have been. Their handles may then be given out again.
inline constinit std::atomic<uint64_t> destroyed{0};

/// A thread's last look-up. A lock would add a few percent to a submission.
template <class Object>
class Remembered {
 public:
  template <class Find>
  Object& get(const void* handle, Find find) {
    const uint64_t now = destroyed.load(std::memory_order_acquire);
    if (object_ == nullptr || handle != handle_ || now != destroyed_)
      std::tie(object_, handle_, destroyed_) = std::tuple(&find(), handle, now);
    return *object_;
  }

 private:
  const void* handle_ = nullptr;
  uint64_t destroyed_ = 0;
  Object* object_ = nullptr;
};

/// The loader starts each handle with a pointer that an object shares with its children.
template <class Object>
class Objects {
 public:
  static Object& of(const void* handle) {
    static constinit thread_local Remembered<Object> last;
    return last.get(handle, [&]() -> Object& {
      Objects& all = PerProcess<Objects>::get();
      const std::scoped_lock lock(all.mutex_);
      return *all.by_key_.at(key_of(handle));
    });
  }
  static void add(std::unique_ptr<Object> object) {
    Objects& all = PerProcess<Objects>::get();
    const std::scoped_lock lock(all.mutex_);
    const void* key = key_of(object->handle);
    all.by_key_[key] = std::move(object);
  }
  static std::unique_ptr<Object> take(const void* handle) {
    Objects& all = PerProcess<Objects>::get();
    const std::scoped_lock lock(all.mutex_);
    ++destroyed;
    return std::move(all.by_key_.extract(key_of(handle)).mapped());
  }

 private:
  static const void* key_of(const void* handle) { return *static_cast<const void* const*>(handle); }

  std::mutex mutex_;
  std::map<const void*, std::unique_ptr<Object>> by_key_;
};

/// The first structure of that type in a pNext chain, or null.
template <class Structure>
Structure* in_chain(const void* chain, VkStructureType type) {
  const auto* link = static_cast<const VkBaseInStructure*>(chain);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Structure*>(const_cast<VkBaseInStructure*>(link));
}

void destroy_instance(Instance& owner, PFN_vkDestroyInstance real, VkInstance handle,
                      const VkAllocationCallbacks* allocator);
void destroy_device(LogicalDevice& owner, PFN_vkDestroyDevice real, VkDevice handle,
                    const VkAllocationCallbacks* allocator);
VkResult create_semaphore(LogicalDevice& device, PFN_vkCreateSemaphore real, VkDevice handle,
                          const VkSemaphoreCreateInfo* info, const VkAllocationCallbacks* allocator, VkSemaphore* made);
void destroy_semaphore(LogicalDevice& device, PFN_vkDestroySemaphore real, VkDevice handle, VkSemaphore semaphore,
                       const VkAllocationCallbacks* allocator);

}  // namespace gpuslice::guest::vulkan
