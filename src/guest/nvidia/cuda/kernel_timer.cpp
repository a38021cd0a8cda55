#include "guest/nvidia/cuda/kernel_timer.h"

#include <algorithm>

namespace gpuslice::guest::nvidia {
namespace {

constexpr Duration kShort = 200us;
/// One short kernel in this many is timed.
constexpr uint32_t kSpacing = 16;
constexpr size_t kMaxPending = 8192;
constexpr size_t kMaxCosts = 65536;

Duration between(CUevent first, CUevent second) {
  float milliseconds = 0;
  driver.cuEventElapsedTime(&milliseconds, first, second);
  return scale(1ms, milliseconds);
}

}  // namespace

TraceRing* const trace = gpuslice_trace_1();

std::string_view kernel_name(CUfunction function) {
  const char* name = nullptr;
  const bool known = function != nullptr && driver.cuFuncGetName != nullptr &&
                     (driver.cuFuncGetName(&name, function) == CUDA_SUCCESS ||
                      (driver.cuKernelGetName != nullptr &&
                       driver.cuKernelGetName(&name, reinterpret_cast<CUkernel>(function)) == CUDA_SUCCESS));
  return known && name != nullptr ? name : TracedCall::current_name();
}

CUevent KernelTimer::record(CUstream stream) {
  CUevent event = nullptr;
  if (!spare_.empty()) {
    event = spare_.back();
    spare_.pop_back();
  } else if (driver.cuEventCreate(&event, CU_EVENT_DEFAULT) == CUDA_SUCCESS) {
    events_.push_back(event);
  }
  return event != nullptr && driver.cuEventRecord(event, stream) == CUDA_SUCCESS ? event : nullptr;
}

KernelTimer::Launch KernelTimer::begin(CUstream stream, std::string_view name, WorkKey key) {
  if (costs_.size() >= kMaxCosts) costs_.clear();
  Cost& cost = costs_[key];
  const bool timed = (cost.launches++ % kSpacing == 0 || cost.usual >= kShort) && pending_.size() < kMaxPending;
  if (trace->text(cost.name) != name) cost.name = trace->name(name);
  return {cost.name, key, Clock::now(), timed ? record(stream) : nullptr};
}

void KernelTimer::end(CUstream stream, Launch launch, bool started) {
  const bool kept = started && pending_.size() < kMaxPending;
  if (kept && launch.start != nullptr) launch.end = record(stream);
  if (launch.start != nullptr && launch.end == nullptr) spare_.push_back(std::exchange(launch.start, nullptr));
  if (kept) pending_.push_back(launch);
  if (started && !kept) trace->drop(1);
}

void KernelTimer::emit_estimates(size_t count, Time until) {
  for (; count > 0; --count, pending_.pop_front()) {
    const Launch& launch = pending_.front();
    const Duration usual = costs_[launch.key].usual;
    const Time start = std::min(std::max(emitted_until_, launch.launched), until);
    emitted_until_ = std::min(start + (usual != kForever ? usual : Duration{}), until);
    trace->push({TraceEvent::kEstimate, device_, launch.name, start, emitted_until_ - start, 0, {}, track_});
  }
}

void KernelTimer::collect(bool idle) {
  for (;;) {
    const auto next =
        std::find_if(pending_.begin(), pending_.end(), [](const Launch& each) { return each.end != nullptr; });
    if (next == pending_.end()) break;
    const Launch timed = *next;
    if (driver.cuEventQuery(timed.end) != CUDA_SUCCESS) return;
    // Nothing starts before it is launched, and that ties the device's clock to ours.
    const Time chained = anchor_ != nullptr ? anchor_time_ + between(anchor_, timed.start) : timed.launched;
    const Time start = std::max({chained, timed.launched, emitted_until_});
    const Duration length = between(timed.start, timed.end);
    emit_estimates(next - pending_.begin(), start);
    pending_.pop_front();
    trace->push({TraceEvent::kKernel, device_, timed.name, start, length, 0, {}, track_});

    Duration& usual = costs_[timed.key].usual;
    usual = usual == kForever ? length : (usual + length) / 2;
    spare_.push_back(timed.start);
    if (anchor_ != nullptr) spare_.push_back(anchor_);
    anchor_ = timed.end;
    emitted_until_ = anchor_time_ = start + length;
  }
  if (idle) emit_estimates(pending_.size(), std::max(Clock::now(), emitted_until_));
}

void KernelTimer::destroy_events() {
  for (CUevent event : events_) driver.cuEventDestroy_v2(event);
}

}  // namespace gpuslice::guest::nvidia
