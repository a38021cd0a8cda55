#include "guest/nvidia/cuda/stream_queue.h"

namespace gpuslice::guest::nvidia {

void StreamQueue::open(Pacer& pacer, size_t device, CUcontext context, CUstream stream) {
  const std::scoped_lock lock(shared_.calls);
  pacer_ = &pacer;
  context_ = context;
  stream_ = stream;
  alive_ = true;
  outlived_ = false;
  if (trace != nullptr) timer_ = std::make_unique<KernelTimer>(device);
}

void StreamQueue::outlive_stream() {
  const std::scoped_lock lock(shared_.calls);
  record(tail_);
  outlived_ = true;
}

void StreamQueue::lose_context() {
  alive_ = false;
  tail_ = stamp_ = nullptr;
  markers_ = {};
  timer_.reset();
}

void StreamQueue::close() {
  const std::scoped_lock lock(shared_.calls);
  if (!alive_ || closing()) return lose_context();
  const DriverScope scope(context_);
  if (tail_ != nullptr) driver.cuEventDestroy_v2(tail_);
  if (stamp_ != nullptr) driver.cuEventDestroy_v2(stamp_);
  for (CUevent marker : markers_) {
    if (marker != nullptr) driver.cuEventDestroy_v2(marker);
  }
  if (timer_) timer_->destroy_events();
  lose_context();
}

std::optional<KernelTimer::Launch> StreamQueue::before_launch(CUfunction function, WorkKey work) noexcept {
  return guarded<std::optional<KernelTimer::Launch>>(std::nullopt, [&]() -> std::optional<KernelTimer::Launch> {
    const std::scoped_lock lock(shared_.calls);
    if (!timer_ || closing()) return std::nullopt;
    const DriverScope scope(context_);
    if (capturing(stream_)) return std::nullopt;
    return timer_->begin(stream_, kernel_name(function), work);
  });
}

void StreamQueue::after_launch(const KernelTimer::Launch& launch, bool started) noexcept {
  guarded(false, [&] {
    const std::scoped_lock lock(shared_.calls);
    if (timer_ && !closing()) timer_->end(stream_, launch, started);
    return true;
  });
}

Queue::State StreamQueue::state() noexcept {
  const std::scoped_lock lock(shared_.calls);
  const State now = query();
  if (!timer_ || now == State::kParked || closing()) return now;
  const DriverScope scope(context_);
  return guarded(now, [&] { return timer_->collect(now == State::kIdle), now; });
}

Queue::State StreamQueue::query() const {
  if (!alive_) return State::kIdle;
  if (closing()) return State::kBusy;  // destroying it waits for its work
  if (outlived_) return pending(tail_) ? State::kBusy : State::kIdle;
  const DriverScope scope(context_);
  // Another thread's own stream cannot be named, but the legacy stream is not ready until it is.
  CUstream stream = stream_ == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : stream_;
  if (capturing(stream)) return State::kParked;  // a query would spoil the capture
  return driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY ? State::kBusy : State::kIdle;
}

bool StreamQueue::mark(size_t slot) noexcept {
  const std::scoped_lock lock(shared_.calls);
  return record(markers_[slot]);
}

bool StreamQueue::passed(size_t slot) noexcept {
  const std::scoped_lock lock(shared_.calls);
  return !alive_ || (!closing() && !pending(markers_[slot]));
}

std::optional<bool> StreamQueue::present(Duration span, size_t busy_queues) noexcept {
  return guarded<std::optional<bool>>(std::nullopt, [&]() -> std::optional<bool> {
    const std::scoped_lock lock(shared_.calls);
    if (!alive_ || closing()) return std::nullopt;
    const auto linger = shared_.lingers.find(context_);
    if (linger != shared_.lingers.end() && linger->second.bridging()) return std::nullopt;
    const DriverScope scope(context_);
    const std::optional<bool> present = shared_.presences[context_].holds_for(span, busy_queues);
    // If the work has ended meanwhile, the event may only have been queued behind it.
    return present.value_or(false) && query() != State::kBusy ? std::nullopt : present;
  });
}

// Once the device has taken a context's last commands, it moves on to the next context's, and reads no more of this
// one's although they still run. A timed event is a command that it cannot take until they have ended.
void StreamQueue::keep_present() noexcept {
  const std::scoped_lock lock(shared_.calls);
  record(stamp_, CU_EVENT_DEFAULT);
}

void StreamQueue::linger(Duration cost) noexcept {
  guarded(false, [&] {
    const std::scoped_lock lock(shared_.calls);
    if (!alive_ || closing()) return false;
    const DriverScope scope(context_);
    if (!capturing(stream_)) shared_.lingers[context_].after(stream_, cost);
    return true;
  });
}

bool StreamQueue::record(CUevent& event, unsigned flags) {
  if (!alive_ || closing()) return false;
  const DriverScope scope(context_);
  return !capturing(stream_) && (event != nullptr || driver.cuEventCreate(&event, flags) == CUDA_SUCCESS) &&
         driver.cuEventRecord(event, stream_) == CUDA_SUCCESS;
}

bool StreamQueue::pending(CUevent event) const {
  if (event == nullptr) return false;
  const DriverScope scope(context_);
  return driver.cuEventQuery(event) == CUDA_ERROR_NOT_READY;
}

}  // namespace gpuslice::guest::nvidia
