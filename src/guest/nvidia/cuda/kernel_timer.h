#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "guest/nvidia/cuda/driver.h"
#include "guest/pacing/pacer.h"
#include "guest/trace.h"

namespace gpuslice::guest::nvidia {

/// Null unless the slice is traced. Set when the stand-in is loaded.
extern TraceRing* const trace;

/// Traces one stream's kernels. A pair of events would distort a short kernel, so most of those are given
/// the time that their like took. The caller holds the stream's lock, and is in its context.
class KernelTimer {
 public:
  struct Launch {
    TraceName name{};
    WorkKey key{};
    Time launched;
    /// Null if it is not timed.
    CUevent start = nullptr;
    CUevent end = nullptr;
  };

  explicit KernelTimer(size_t device) : device_(static_cast<uint8_t>(device)) {}
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;
  ~KernelTimer() { trace->drop(pending_.size()); }

  Launch begin(CUstream stream, std::string_view name, WorkKey key);
  void end(CUstream stream, Launch launch, bool started);
  /// Records what has finished.
  void collect(bool idle);
  /// Not needed if the context is gone.
  void destroy_events();

 private:
  struct Cost {
    Duration usual = kForever;
    uint32_t launches = 0;
    /// Kept because a long name is slow to look up.
    TraceName name{};
  };

  CUevent record(CUstream stream);
  void emit_estimates(size_t count, Time until);

  uint8_t device_;
  uint32_t track_ = new_queue_track(kCuda);
  std::deque<Launch> pending_;
  std::unordered_map<WorkKey, Cost> costs_;
  std::vector<CUevent> events_;
  std::vector<CUevent> spare_;
  /// The end of the last kernel that was timed, on the device's clock and on ours.
  CUevent anchor_ = nullptr;
  Time anchor_time_;
  Time emitted_until_;
};

/// That of a CUfunction or a CUkernel; without one, the call's.
std::string_view kernel_name(CUfunction function);

}  // namespace gpuslice::guest::nvidia
