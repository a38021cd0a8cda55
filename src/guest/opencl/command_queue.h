#pragma once

#include <array>
#include <deque>
#include <mutex>

#include "guest/opencl/kernel_timer.h"
#include "guest/pacing/pacer.h"

namespace gpuslice::guest::opencl {

/// An OpenCL command queue, as the pacer sees it: the events of its unfinished commands.
class CommandQueue final : public Queue {
 public:
  /// Null if the queue is not on one of the slice's devices. Throws if its launches cannot be paced.
  static CommandQueue* find(cl_command_queue handle);
  /// Rusticl 22.3 waits only for commands that are not flushed yet. So where we have flushed the program's, this also
  /// waits for a marker behind them.
  static cl_int finish(cl_api_clFinish real, cl_command_queue handle) noexcept;

  CommandQueue(cl_command_queue handle, size_t device, Pacer& pacer) : timer(device), handle_(handle), pacer_(pacer) {}

  KernelTimer timer;

  /// Returns once the command may be enqueued, with whether it must be recorded.
  bool begin() noexcept;
  /// Takes over a reference to the command's event, which is null if it was not enqueued.
  void end(bool counted, cl_event event, WorkKey key) noexcept;

  State state() noexcept override;
  bool mark(size_t slot) noexcept override;
  bool passed(size_t slot) noexcept override;

 private:
  void drop_finished();

  cl_command_queue handle_;
  Pacer& pacer_;
  /// Some devices run a command inside the call that enqueues it.
  std::atomic<int> in_call_{0};
  /// By us, since the last `finish`.
  std::atomic<bool> flushed_{false};
  /// Only the pacer removes events, and it calls the driver without this lock.
  std::mutex mutex_;
  std::deque<cl_event> events_;
  uint64_t dropped_ = 0;
  /// Since the last `state`, a query has had to wait for a running command.
  bool waited_ = false;
  std::array<uint64_t, Backlog::kBatches> marks_{};
};

struct Enqueue {
  template <class... Args>
  static cl_int call(cl_int (*real)(cl_command_queue, Args...), cl_command_queue handle, Args... args) noexcept {
    CommandQueue* queue = nullptr;
    const bool can_pace = guarded(false, [&] {
      queue = CommandQueue::find(handle);
      return true;
    });
    if (!can_pace) return CL_OUT_OF_RESOURCES;
    if (queue == nullptr) return real(handle, args...);

    // We need the command's event whether or not the program does.
    cl_event event = nullptr;
    const bool counted = queue->begin();
    const Time enqueued = trace != nullptr ? Clock::now() : Time{};
    const cl_int result = real(handle, replacing(&event, args)...);
    if (result != CL_SUCCESS) event = nullptr;
    if (trace != nullptr && event != nullptr) queue->timer.follow(event, among<cl_kernel>(args...), enqueued);
    if (auto* wanted = among<cl_event*>(args...); wanted != nullptr && event != nullptr) {
      next.clRetainEvent(event);
      *wanted = event;
    }
    queue->end(counted, event, result == CL_SUCCESS ? key_of(reinterpret_cast<const void*>(real), args...) : WorkKey{});
    return result;
  }

  static WorkKey key_of(const void* /*call*/, cl_kernel kernel, cl_uint dimensions, const size_t* /*offset*/,
                        const size_t* extent, auto... /*rest*/) {
    uint64_t items = 1;
    for (const size_t length : std::span(extent, extent != nullptr ? dimensions : 0)) items *= length;
    return work_key(kernel, items);
  }

  static WorkKey key_of(const void* call, auto... args) {
    auto* kernel = among<cl_kernel>(args...);
    return work_key(kernel != nullptr ? kernel : call, among<size_t>(args...));
  }
};

/// For a call whose work we cannot follow.
struct CannotPace {
  template <class Real, class... Args>
  static cl_int call(Real real, Args... args) noexcept {
    return guarded(CL_INVALID_OPERATION, [&] {
      if (!slice().allow_unpaced()) throw Error("OpenCL command buffers cannot be held to a slice's compute settings");
      return real(args...);
    });
  }
};

}  // namespace gpuslice::guest::opencl
