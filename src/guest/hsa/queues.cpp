// Holds every queue to the slice's compute units, and follows changes of its cap.
#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include "guest/hsa/handlers.h"
#include "guest/hsa/view.h"
#include "guest/pacing/thread.h"
#include "guest/per_process.h"
#include "sched/masks.h"

namespace gpuslice::guest::hsa {
namespace {

using Mask = std::vector<uint32_t>;

constexpr Duration kPoll = 50ms;
constexpr uint32_t kWordBits = 32;

struct Queue {
  size_t device = 0;
  /// A device has one cooperative queue, which each creation returns.
  int creations = 0;
  /// The program's own mask, if it has set one.
  Mask asked;
  Mask allowed;
};

Mask allowed_on(size_t device) {
  // `set` may be moving the mask. The smaller cap fits in either place.
  const Fraction before = slice().cap(device);
  const uint32_t first_pair = slice().first_pair(device);
  return unit_mask(slice().devices()[device], first_pair, std::min(before, slice().cap(device)));
}

/// A program's own mask cannot know which units are the slice's, so one that misses them gets them all.
Mask narrowed(const Mask& allowed, Mask asked) {
  asked.resize(allowed.size());
  std::transform(asked.begin(), asked.end(), allowed.begin(), asked.begin(), std::bit_and());
  return asked != Mask(allowed.size()) ? asked : allowed;
}

hsa_status_t apply(const hsa_queue_t* handle, Queue& queue, const Mask& allowed) {
  const Mask mask = narrowed(allowed, queue.asked);
  const hsa_status_t status =
      next::queue_cu_set_mask(handle, static_cast<uint32_t>(mask.size()) * kWordBits, mask.data());
  // HSA_CU_MASK has narrowed it further.
  if (status != HSA_STATUS_SUCCESS && static_cast<int>(status) != HSA_STATUS_CU_MASK_REDUCED) return status;
  queue.allowed = allowed;
  return HSA_STATUS_SUCCESS;
}

struct Queues {
  void follow(const hsa_queue_t* handle, Queue& queue) {
    const Mask allowed = allowed_on(queue.device);
    if (allowed != queue.allowed) calls().check(apply(handle, queue, allowed), "hold a queue to the slice's cap");
  }

  /// Ends with the last queue.
  void watch() {
    for (bool going = true; going;) {
      std::this_thread::sleep_for(kPoll);
      const std::scoped_lock lock(mutex);
      for (auto& entry : all) guarded(false, [&] { return follow(entry.first, entry.second), true; });
      going = watching = !all.empty();
    }
  }

  void add(const hsa_queue_t* handle, size_t device, const Mask& asked) {
    const std::scoped_lock lock(mutex);
    Queue& queue =
        all.try_emplace(handle, Queue{device, 0, asked, unit_mask(slice().devices()[device], 0, {})}).first->second;
    ++queue.creations;
    follow(handle, queue);
    if (!watching) start_thread<&Queues::watch>(*this);
    watching = true;
  }

  std::mutex mutex;
  std::map<const hsa_queue_t*, Queue> all;
  bool watching = false;
};

Queues& queues() { return PerProcess<Queues>::get(); }

/// A cooperative launch needs all of its groups on the device at once, and sizes them for every unit.
bool allows(const Owner& owner, uint32_t type) {
  return !owner.device || type != HSA_QUEUE_TYPE_COOPERATIVE || guarded(false, [] {
    if (!slice().allow_unpaced())
      throw Error(
          "cooperative launches would hang within a cap's compute units, so their queue is refused; run without "
          "--compute");
    return true;
  });
}

void forget(const hsa_queue_t* queue) {
  guarded(false, [&] {
    const std::scoped_lock lock(queues().mutex);
    const auto found = queues().all.find(queue);
    if (found != queues().all.end() && --found->second.creations == 0) queues().all.erase(found);
    return true;
  });
}

/// Holds a new queue to the cap, or ends it.
hsa_status_t adopt(const Owner& owner, hsa_queue_t*& queue, hsa_status_t (*end)(hsa_queue_t*),
                   std::span<const uint32_t> asked = {}) {
  if (!owner.device || guarded(false, [&] {
        return queues().add(queue, *owner.device, {asked.begin(), asked.end()}), true;
      }))
    return HSA_STATUS_SUCCESS;
  end(std::exchange(queue, nullptr));
  return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

}  // namespace

hsa_status_t queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type, QueueCallback callback, void* data,
                          uint32_t private_size, uint32_t group_size, hsa_queue_t** queue) {
  const Owner owner = owner_of(agent);
  if (owner.hidden) return HSA_STATUS_ERROR_INVALID_AGENT;
  if (!allows(owner, type)) return HSA_STATUS_ERROR_INVALID_QUEUE_CREATION;
  const hsa_status_t status = next::queue_create(agent, size, type, callback, data, private_size, group_size, queue);
  return status == HSA_STATUS_SUCCESS ? adopt(owner, *queue, queue_destroy) : status;
}

hsa_status_t counted_queue_acquire(hsa_agent_t agent, hsa_queue_type_t type, int priority, QueueCallback callback,
                                   void* data, uint64_t flags, hsa_queue_t** queue) {
  const Owner owner = owner_of(agent);
  if (owner.hidden) return HSA_STATUS_ERROR_INVALID_AGENT;
  if (!allows(owner, type)) return HSA_STATUS_ERROR_INVALID_QUEUE_CREATION;
  const hsa_status_t status = next::counted_queue_acquire(agent, type, priority, callback, data, flags, queue);
  return status == HSA_STATUS_SUCCESS ? adopt(owner, *queue, counted_queue_release) : status;
}

// Some of the queues may be made although the call fails.
hsa_status_t queue_create_batch(hsa_agent_t agent, devices::QueueRequest* requests, uint32_t count) {
  const Owner owner = owner_of(agent);
  if (owner.hidden) return HSA_STATUS_ERROR_INVALID_AGENT;
  const std::span all(requests, requests != nullptr ? count : 0);
  const auto computes = [](const devices::QueueRequest& each) {
    return each.engine == devices::QueueRequest::kCompute;
  };
  if (std::ranges::any_of(all, [&](const auto& each) { return computes(each) && !allows(owner, each.type); }))
    return HSA_STATUS_ERROR_INVALID_QUEUE_CREATION;
  for (devices::QueueRequest& each : all) each.queue = nullptr;
  hsa_status_t status = next::queue_create_batch(agent, requests, count);
  for (devices::QueueRequest& each : all) {
    if (!computes(each) || each.queue == nullptr) continue;
    status = std::max(status, adopt(owner, each.queue, queue_destroy,
                                    {each.mask, each.mask != nullptr ? each.mask_bits / kWordBits : 0}));
  }
  return status;
}

hsa_status_t queue_destroy(hsa_queue_t* queue) { return forget(queue), next::queue_destroy(queue); }

hsa_status_t counted_queue_release(hsa_queue_t* queue) { return forget(queue), next::counted_queue_release(queue); }

hsa_status_t queue_cu_set_mask(const hsa_queue_t* queue, uint32_t bits, const uint32_t* mask) {
  return guarded(HSA_STATUS_ERROR, [&] {
    const std::scoped_lock lock(queues().mutex);
    const auto found = queues().all.find(queue);
    const bool malformed = bits % kWordBits != 0 || (bits != 0 && mask == nullptr);
    if (found == queues().all.end() || malformed) return next::queue_cu_set_mask(queue, bits, mask);
    Queue changed = found->second;
    changed.asked.assign(mask, mask + bits / kWordBits);
    const hsa_status_t status = apply(queue, changed, allowed_on(changed.device));
    if (status == HSA_STATUS_SUCCESS) found->second = std::move(changed);
    return status;
  });
}

void forget_queues() {
  const std::scoped_lock lock(queues().mutex);
  queues().all.clear();
}

}  // namespace gpuslice::guest::hsa
