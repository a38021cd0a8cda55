#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "guest/nvidia/cuda/kernel_timer.h"
#include "guest/nvidia/cuda/linger.h"
#include "guest/nvidia/cuda/presence.h"
#include "guest/pacing/pacer.h"

namespace gpuslice::guest::nvidia {

/// A CUDA stream, as the pacer sees it.
class StreamQueue final : public Queue {
 public:
  struct Shared {
    /// Held around each of our driver calls, and around the program's calls that start a capture.
    std::mutex calls;
    /// The contexts that may be being destroyed.
    std::multiset<CUcontext> closing;
    std::map<CUcontext, Presence> presences;
    std::map<CUcontext, Linger> lingers;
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
  std::optional<bool> present(Duration span, size_t busy_queues) noexcept override;
  void keep_present() noexcept override;
  void linger(Duration cost) noexcept override;

 private:
  [[nodiscard]] bool closing() const { return shared_.closing.contains(context_); }
  [[nodiscard]] State query() const;
  bool record(CUevent& event, unsigned flags = CU_EVENT_DISABLE_TIMING);
  [[nodiscard]] bool pending(CUevent event) const;

  Shared& shared_;
  Pacer* pacer_ = nullptr;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  bool alive_ = false;
  bool outlived_ = false;
  CUevent tail_ = nullptr;
  CUevent stamp_ = nullptr;
  std::array<CUevent, Backlog::kBatches> markers_{};
  std::unique_ptr<KernelTimer> timer_;
};

}  // namespace gpuslice::guest::nvidia
