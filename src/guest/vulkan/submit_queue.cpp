#include "guest/vulkan/submit_queue.h"

#include <algorithm>

namespace gpuslice::guest::vulkan {
namespace {

/// How long a fence takes to pass through a queue that is idle.
constexpr Duration kFenceLatency = 60us;

}  // namespace

SubmitQueue::SubmitQueue(LogicalDevice& device, VkQueue handle) : device_(device), handle_(handle) {
  tells_presence = false;
}

void SubmitQueue::attach() {
  if (!device_.pacer.attach(*this)) throw std::bad_alloc();
  attached_ = true;
}

void SubmitQueue::note_semaphores(const VkSubmitInfo& batch) {
  const auto* values =
      in_chain<VkTimelineSemaphoreSubmitInfo>(batch.pNext, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
  if (values == nullptr) return;
  const std::scoped_lock lock(device_.mutex);
  for (uint32_t i = 0; i < std::min(batch.waitSemaphoreCount, values->waitSemaphoreValueCount); ++i)
    note(batch.pWaitSemaphores[i], values->pWaitSemaphoreValues[i], false);
  for (uint32_t i = 0; i < std::min(batch.signalSemaphoreCount, values->signalSemaphoreValueCount); ++i)
    note(batch.pSignalSemaphores[i], values->pSignalSemaphoreValues[i], true);
}

void SubmitQueue::note_semaphores(const VkSubmitInfo2& batch) {
  const std::scoped_lock lock(device_.mutex);
  for (const auto& each : std::span(batch.pWaitSemaphoreInfos, batch.waitSemaphoreInfoCount))
    note(each.semaphore, each.value, false);
  for (const auto& each : std::span(batch.pSignalSemaphoreInfos, batch.signalSemaphoreInfoCount))
    note(each.semaphore, each.value, true);
}

// A binary semaphore's signal has always been submitted, so only a timeline can wait for the program.
void SubmitQueue::note(VkSemaphore semaphore, uint64_t value, bool signals) {
  if (!device_.timelines.contains(semaphore) || value <= signalled_[semaphore]) return;
  uint64_t& latest = (signals ? signalled_ : unfenced_waits_)[semaphore];
  latest = std::max(latest, value);
}

void SubmitQueue::forget(VkSemaphore semaphore) {
  signalled_.erase(semaphore);
  unfenced_waits_.erase(semaphore);
  for (Pending& each : pending_) each.waits.erase(semaphore);
}

bool SubmitQueue::is_blocked(const Values& waits) const {
  const auto ask = device_.vkGetSemaphoreCounterValueKHR != nullptr ? device_.vkGetSemaphoreCounterValueKHR
                                                                    : device_.vkGetSemaphoreCounterValue;
  return std::ranges::any_of(waits, [&](const auto& wait) {
    uint64_t value = 0;
    return ask(device_.handle, wait.first, &value) == VK_SUCCESS && value < wait.second;
  });
}

VkFence SubmitQueue::take_fence() {
  const std::scoped_lock lock(device_.mutex);
  VkFence fence = nullptr;
  if (spare_.empty()) {
    const VkFenceCreateInfo info{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    return device_.vkCreateFence(device_.handle, &info, nullptr, &fence) == VK_SUCCESS ? fence : nullptr;
  }
  fence = spare_.back();
  spare_.pop_back();
  device_.vkResetFences(device_.handle, 1, &fence);
  return fence;
}

void SubmitQueue::give_back(VkFence fence) {
  const std::scoped_lock lock(device_.mutex);
  if (fence != nullptr) spare_.push_back(fence);
}

bool SubmitQueue::add_fence(VkFence submitted, Time began) {
  VkFence fence = submitted != nullptr ? submitted : take_fence();
  if (submitted == nullptr && (fence == nullptr || device_.vkQueueSubmit(handle_, 0, nullptr, fence) != VK_SUCCESS))
    return give_back(fence), false;
  const std::scoped_lock lock(device_.mutex);
  pending_.push_back({fence, std::exchange(unfenced_waits_, {}), began});
  unfenced_ = false;
  return true;
}

bool SubmitQueue::try_to_fence() {
  const std::unique_lock lock(in_use, std::try_to_lock);
  return lock && (!unfenced_ || add_fence(nullptr, {}));
}

void SubmitQueue::collect() {
  const std::scoped_lock lock(device_.mutex);
  while (!pending_.empty() && device_.vkGetFenceStatus(device_.handle, pending_.front().fence) != VK_NOT_READY) {
    if (const Time began = pending_.front().began; trace != nullptr && began != Time{}) {
      const Time start = std::max(began, std::exchange(last_end_, Clock::now()));
      trace->push({TraceEvent::kEstimate,
                   static_cast<uint8_t>(device_.index),
                   trace->name("vkQueueSubmit"),
                   start,
                   last_end_ - start,
                   0,
                   {},
                   track_});
    }
    spare_.push_back(pending_.front().fence);
    pending_.pop_front();
    ++finished_;
  }
}

Queue::State SubmitQueue::state() noexcept {
  return guarded(State::kBusy, [&] {
    const auto is_drained = [&] {
      collect();
      const std::scoped_lock lock(device_.mutex);
      return pending_.empty();
    };
    if (is_drained() && unfenced_ && try_to_fence()) {
      for (const Time deadline = Clock::now() + kFenceLatency; !is_drained() && Clock::now() < deadline;) sched_yield();
    }
    const std::scoped_lock lock(device_.mutex);
    if (pending_.empty() && !unfenced_) return State::kIdle;
    return is_blocked(pending_.empty() ? unfenced_waits_ : pending_.front().waits) ? State::kParked : State::kBusy;
  });
}

bool SubmitQueue::mark(size_t slot) noexcept {
  return guarded(false, [&] {
    if (unfenced_ && !try_to_fence()) return false;
    const std::scoped_lock lock(device_.mutex);
    marks_.at(slot) = finished_ + pending_.size();
    return true;
  });
}

bool SubmitQueue::passed(size_t slot) noexcept {
  return guarded(false, [&] {
    collect();
    const std::scoped_lock lock(device_.mutex);
    return finished_ >= marks_.at(slot);
  });
}

void SubmitQueue::close() {
  device_.pacer.detach(*this);
  device_.vkQueueWaitIdle(handle_);  // the program has not waited for our fences
  collect();
  for (VkFence fence : spare_) device_.vkDestroyFence(device_.handle, fence, nullptr);
}

}  // namespace gpuslice::guest::vulkan
