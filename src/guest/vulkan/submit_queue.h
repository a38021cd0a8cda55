#pragma once

#include <deque>

#include "guest/vulkan/objects.h"

namespace gpuslice::guest::vulkan {

/// A Vulkan queue, as the pacer sees it: fences behind its unfinished submissions. While launches are not counted, a
/// submission gets none, and the monitor puts one behind the lot when it looks.
class SubmitQueue final : public Queue {
 public:
  SubmitQueue(LogicalDevice& device, VkQueue handle);

  template <class Info>
  VkResult submit(VkResult (*real)(VkQueue, uint32_t, const Info*, VkFence), std::span<const Info> batches,
                  VkFence theirs) {
    uint32_t buffers = 0;
    for (const Info& batch : batches) buffers += buffers_in(batch);
    // A submission with no work may be the signal that other work waits for.
    const bool counted = buffers != 0 && device_.pacer.counts_launches();
    if (!attached_.load(std::memory_order_relaxed)) attach();
    if (counted) device_.pacer.admit(*this);
    std::unique_lock lock(in_use);
    const bool followed = counted || (trace != nullptr && buffers != 0);
    VkFence ours = followed && theirs == nullptr ? take_fence() : nullptr;
    const Time began = followed ? Clock::now() : Time{};
    const VkResult result =
        real(handle_, static_cast<uint32_t>(batches.size()), batches.data(), ours != nullptr ? ours : theirs);
    if (result != VK_SUCCESS) return give_back(ours), result;
    for (const Info& batch : batches) note_semaphores(batch);
    unfenced_.store(true, std::memory_order_release);
    if (followed) add_fence(ours, began);
    lock.unlock();
    counted ? device_.pacer.record(*this, work_key(handle_, buffers)) : device_.pacer.passed_by(*this);
    return result;
  }

  State state() noexcept override;
  bool mark(size_t slot) noexcept override;
  bool passed(size_t slot) noexcept override;

  /// Drops, and traces, the submissions that have ended.
  void collect();
  /// Under the device's mutex.
  void forget(VkSemaphore semaphore);
  /// Before the device is destroyed.
  void close();

  /// Vulkan allows one call at a time on a queue. It is taken before the device's mutex.
  std::mutex in_use;

 private:
  using Values = std::map<VkSemaphore, uint64_t>;
  struct Pending {
    VkFence fence;
    /// What it waits for that this queue does not itself signal.
    Values waits;
    /// Zero unless it is one submission.
    Time began;
  };

  static uint32_t buffers_in(const VkSubmitInfo& batch) { return batch.commandBufferCount; }
  static uint32_t buffers_in(const VkSubmitInfo2& batch) { return batch.commandBufferInfoCount; }
  void note_semaphores(const VkSubmitInfo& batch);
  void note_semaphores(const VkSubmitInfo2& batch);
  void note(VkSemaphore semaphore, uint64_t value, bool signals);
  void attach();
  VkFence take_fence();
  void give_back(VkFence fence);
  /// Under `in_use`. `submitted` is a fence that is already in the queue, or null.
  bool add_fence(VkFence submitted, Time began);
  bool try_to_fence();
  [[nodiscard]] bool is_blocked(const Values& waits) const;

  LogicalDevice& device_;
  VkQueue handle_;
  const uint32_t track_ = new_queue_track(kVulkan);
  std::atomic<bool> attached_{false};
  /// There is work behind the last fence.
  std::atomic<bool> unfenced_{false};

  // Under the device's mutex.
  std::deque<Pending> pending_;
  std::vector<VkFence> spare_;
  Values unfenced_waits_;
  Values signalled_;
  uint64_t finished_ = 0;
  Time last_end_;
  std::array<uint64_t, Backlog::kBatches> marks_{};
};

}  // namespace gpuslice::guest::vulkan
