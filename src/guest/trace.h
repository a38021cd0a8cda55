// How guests add to the trace of `run --trace`.
#pragma once

#include <atomic>
#include <utility>

#include "guest/boundary.h"
#include "state/trace_ring.h"

/// The ring of the innermost slice around this process that is traced, or null. It never changes.
GPUSLICE_EXPORT gpuslice::TraceRing* gpuslice_trace_1() noexcept;

namespace gpuslice::guest {

/// An intercepted call, which is recorded when this object ends.
class TracedCall {
 public:
  TracedCall(TraceRing& ring, std::string_view name)
      : ring_(ring), name_(name), outer_(std::exchange(innermost, this)) {}
  TracedCall(const TracedCall&) = delete;
  TracedCall& operator=(const TracedCall&) = delete;
  ~TracedCall() {
    const Duration whole = Clock::now() - entered_;
    innermost = outer_;
    ring_.push({TraceEvent::kCall, 0, ring_.name(name_), began_, ended_ - began_, result_, whole - (ended_ - began_)});
  }

  /// What the program is given.
  template <class Result>
  Result returns(Result result) {
    result_ = result;
    return result;
  }

  /// This thread's, which must exist.
  static std::string_view current_name() { return innermost->name_; }

  /// This thread's call, if it has one, reaches the driver as another.
  static void becomes(std::string_view name) {
    if (innermost != nullptr) innermost->in_driver_as_ = name;
  }

  /// Lasts for as long as the driver has a call. It counts only if that is the one which the program made.
  class InDriver {
   public:
    explicit InDriver(std::string_view name)
        : call_(innermost != nullptr && innermost->in_driver_as_ == name ? innermost : nullptr) {
      if (call_ != nullptr && call_->began_ == call_->ended_) call_->began_ = Clock::now();
    }
    InDriver(const InDriver&) = delete;
    InDriver& operator=(const InDriver&) = delete;
    ~InDriver() {
      if (call_ != nullptr) call_->ended_ = Clock::now();
    }

   private:
    TracedCall* call_;
  };

 private:
  static inline constinit thread_local TracedCall* innermost = nullptr;

  TraceRing& ring_;
  std::string_view name_;
  std::string_view in_driver_as_ = name_;
  TracedCall* outer_;
  Time entered_ = Clock::now();
  Time began_ = entered_;
  Time ended_ = entered_;
  int64_t result_ = 0;
};

/// A track for one more queue's kernels. Each API numbers its own.
inline uint32_t new_queue_track(uint32_t api) {
  static constinit std::atomic<uint32_t> count{0};
  return TraceEvent::kSwapTrack + (api << 24U) + count++;
}

}  // namespace gpuslice::guest
