// How the layer's hooks reach their handlers. Each is given its object's owner, and the next layer's function.
#pragma once

#include "guest/vulkan/memory.h"
#include "guest/vulkan/submit_queue.h"
#include "guest/vulkan/view.h"

namespace gpuslice::guest::vulkan {

/// A handler that is one plain function.
template <auto kFunction>
struct Plain {
  static auto call(auto& owner, auto... args) { return kFunction(owner, args...); }
};

struct Unchanged {
  static auto call(LogicalDevice& /*device*/, auto real, auto... args) { return real(args...); }
};

struct Submit {
  static VkResult call(LogicalDevice& device, auto real, VkQueue queue, uint32_t count, const auto* batches,
                       VkFence fence) {
    return device.queue(queue).submit(real, std::span(batches, count), fence);
  }
};

struct UseQueue {
  static auto call(LogicalDevice& device, auto real, VkQueue queue, auto... args) {
    const std::scoped_lock lock(device.queue(queue).in_use);
    return real(queue, args...);
  }
};

struct UseAllQueues {
  static auto call(LogicalDevice& device, auto real, auto... args) {
    std::vector<std::unique_lock<std::mutex>> locks;
    for (SubmitQueue* queue : device.queues()) locks.emplace_back(queue->in_use);
    return real(args...);
  }
};

template <class Handler>
struct Wait {
  static VkResult call(LogicalDevice& device, auto... args) {
    const VkResult result = Handler::call(device, args...);
    if (trace == nullptr) return result;
    for (SubmitQueue* queue : device.queues()) queue->collect();
    return result;
  }
};

}  // namespace gpuslice::guest::vulkan
