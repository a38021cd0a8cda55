// How an API's guest submits its launches to the cap and the turns of a device.
#pragma once

#include <atomic>

#include "sched/backlog.h"
#include "sched/scheduler.h"

namespace gpuslice::guest {

/// A CUDA stream or an OpenCL command queue. The pacer calls these under its lock.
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
  /// Makes later work wait while a word in host memory is zero, if the API can. Called like `mark`.
  virtual bool wait_for(uint32_t* /*word*/) noexcept { return false; }

  /// Launched on since the last sample.
  std::atomic<bool> touched{false};
  /// May hold work that is missing from `backlog`.
  std::atomic<bool> unseen{false};

  // The pacer's, under its lock.
  bool attached = false;
  State last_state = State::kIdle;
  bool can_brake = false;
  /// The work launched since the last `wait_for`.
  Duration unbraked{};
  Time polled_at;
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

  /// While this is false, a launch needs only `passed_by`. Otherwise it goes between `admit` and `record`.
  [[nodiscard]] bool tracked() const { return tracked_.load(std::memory_order_relaxed); }
  /// Whether this launch too needs only `passed_by`, on a queue that takes about a thousand launches at most.
  [[nodiscard]] bool waves_through(WorkKey key) const {
    return lenient_.load(std::memory_order_relaxed) && costs_.cost(key) < kBrief;
  }
  /// Returns when the launch may go ahead.
  virtual void admit(Queue& queue) noexcept = 0;
  virtual void record(Queue& queue, WorkKey key) noexcept = 0;

  void passed_by(Queue& queue) noexcept {
    queue.unseen.store(true, std::memory_order_relaxed);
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
  static constexpr Duration kBrief = Scheduler::kLooseInFlight / 1000;

  Pacer() = default;
  ~Pacer() = default;
  virtual void wake() noexcept = 0;

  std::atomic<bool> tracked_{true};
  std::atomic<bool> lenient_{false};
  std::atomic<bool> dozing_{false};
  CostTable costs_;
};

}  // namespace gpuslice::guest
