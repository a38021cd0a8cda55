// How an API's guest submits its launches to the cap and the turns of a device.
#pragma once

#include <atomic>

#include "sched/backlog.h"
#include "sched/scheduler.h"

namespace gpuslice::guest {

using sched::Backlog;
using sched::Counting;
using sched::work_key;
using sched::WorkKey;

/// A CUDA stream, an OpenCL command queue or a Vulkan queue. The pacer calls these under its lock.
class Queue {
 public:
  enum class State {
    kIdle,
    kBusy,
    kParked,  ///< not on the device, and not to be disturbed: being captured, or behind a user's event
  };

  virtual State state() noexcept = 0;
  /// Puts marker `slot` behind all work so far. Called only by a thread that launches on the queue.
  virtual bool mark(size_t slot) noexcept = 0;
  virtual bool passed(size_t slot) noexcept = 0;
  /// Whether the queue's context is on the device now, and stays there for `span`. Nothing if the API cannot tell.
  virtual std::optional<bool> present(Duration /*span*/, size_t /*busy_queues*/) noexcept { return std::nullopt; }
  /// Keeps `present` true until the last launch has ended. Called like `mark`.
  virtual void keep_present() noexcept {}
  /// May keep the context on the device for a moment after the last launch, of `cost`. Called like `mark`.
  virtual void linger(Duration /*cost*/) noexcept {}

  /// False where `present` never has an answer. Another queue's answer then says nothing of this one's context.
  bool tells_presence = true;
  /// Launched on since the last sample.
  std::atomic<bool> touched{false};
  /// May hold work that is missing from `backlog`.
  std::atomic<bool> unseen{false};
  /// About how many launches have gone uncounted since it was last found empty.
  std::atomic<uint32_t> launches_unseen{0};

  // The pacer's, under its lock.
  bool attached = false;
  State last_state = State::kIdle;
  /// From when it counts as stalled.
  Time progress_at;
  Backlog backlog;

 protected:
  Queue() = default;
  ~Queue() = default;
};

class Pacer {
 public:
  /// A queue must stay in memory after it is detached: a launch may still be using it.
  virtual bool attach(Queue& queue) noexcept = 0;
  virtual void detach(Queue& queue) noexcept = 0;

  /// If this is false, a launch needs only `passed_by`. Otherwise it goes between `admit` and `record`.
  [[nodiscard]] bool counts_launches() const { return counting_.load(std::memory_order_relaxed) != Counting::kNone; }
  /// The same for one launch, on a queue that takes about a thousand at most. `key` gives its WorkKey.
  template <class Key>
  [[nodiscard, gnu::always_inline]] bool counts(Key key) const {
    const Counting counting = counting_.load(std::memory_order_relaxed);
    if (counting == Counting::kNone) [[likely]]
      return false;
    return counting == Counting::kAll || costs_.cost(key()) >= sched::kBriefLaunch;
  }
  /// Returns when the launch may go ahead.
  virtual void admit(Queue& queue) noexcept = 0;
  virtual void record(Queue& queue, WorkKey key) noexcept = 0;

  void passed_by(Queue& queue) noexcept {
    queue.unseen.store(true, std::memory_order_relaxed);
    queue.launches_unseen.store(queue.launches_unseen.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    touch(queue);
  }

  /// Has the queue sampled from now on. The monitor announces a doze and then looks at `touched`, so
  /// one of us sees the other.
  void touch(Queue& queue) noexcept {
    if (!queue.touched.load()) [[unlikely]]
      queue.touched.store(true);
    if (dozing_.load()) [[unlikely]]
      wake();
  }

 protected:
  Pacer() = default;
  ~Pacer() = default;
  virtual void wake() noexcept = 0;

  std::atomic<Counting> counting_{Counting::kAll};
  std::atomic<bool> dozing_{false};
  sched::CostTable costs_;
};

}  // namespace gpuslice::guest
