#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "guest/nvidia/cuda/kernel_timer.h"
#include "guest/pacing/pacer.h"

namespace gpuslice::guest::nvidia {

/// A CUDA stream, as the pacer sees it.
class StreamQueue final : public Queue {
 public:
  struct Shared {
    /// Held around each of our driver calls, and around the program's calls that would make ours unsafe:
    /// those that start a capture or destroy a context.
    std::mutex calls;
    /// Words in host memory that streams wait for, each with the one context that can, while it lasts.
    std::map<uint32_t*, CUcontext> registered;
  };

  explicit StreamQueue(Shared& shared) : shared_(shared) {}

  /// Zero while the queue stands for no stream that can be launched on.
  std::atomic<uintptr_t> key{0};

  void open(Pacer& pacer, size_t device, CUcontext context, CUstream stream);
  [[nodiscard]] Pacer& pacer() const { return *pacer_; }
  [[nodiscard]] CUcontext context() const { return context_; }

  /// The stream is about to be destroyed. Work still in it goes on, and is watched through an event.
  void outlive_stream();
  /// Its context is gone, and its events with it. The caller holds `calls`.
  void lose_context();
  void close();

  /// In a traced slice, these go around each launch. Nothing, if it is not to be traced.
  std::optional<KernelTimer::Launch> before_launch(CUfunction function, WorkKey work) noexcept;
  void after_launch(const KernelTimer::Launch& launch, bool started) noexcept;

  /// Also traces the kernels that have finished.
  State state() noexcept override;
  bool mark(size_t slot) noexcept override;
  bool passed(size_t slot) noexcept override;
  bool wait_for(uint32_t* word) noexcept override;

 private:
  [[nodiscard]] State query() const;
  bool record(CUevent& event);
  [[nodiscard]] bool pending(CUevent event) const;

  Shared& shared_;
  Pacer* pacer_ = nullptr;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  bool alive_ = false;
  bool outlived_ = false;
  CUevent tail_ = nullptr;
  std::array<CUevent, Backlog::kBatches> markers_{};
  std::unique_ptr<KernelTimer> timer_;
};

}  // namespace gpuslice::guest::nvidia
