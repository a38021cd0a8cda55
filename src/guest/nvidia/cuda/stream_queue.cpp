#include "guest/nvidia/cuda/stream_queue.h"

namespace gpuslice::guest::nvidia {

void StreamQueue::open(Pacer& pacer, CUcontext context, CUstream stream) {
  const std::scoped_lock lock(calls_);
  pacer_ = &pacer;
  context_ = context;
  stream_ = stream;
  alive_ = true;
  by_tail_ = stream == CU_STREAM_PER_THREAD;
}

void StreamQueue::outlive_stream() {
  record_tail();
  const std::scoped_lock lock(calls_);
  by_tail_ = true;
}

void StreamQueue::lose_context() {
  alive_ = false;
  tail_ = nullptr;
  markers_ = {};
}

void StreamQueue::close() {
  const std::scoped_lock lock(calls_);
  if (!alive_) return;
  const DriverScope scope(context_);
  if (tail_ != nullptr) driver.cuEventDestroy_v2(tail_);
  for (CUevent marker : markers_) {
    if (marker != nullptr) driver.cuEventDestroy_v2(marker);
  }
  lose_context();
}

Queue::State StreamQueue::state() noexcept {
  const std::scoped_lock lock(calls_);
  if (!alive_) return State::kIdle;
  if (by_tail_) return pending(tail_) ? State::kBusy : State::kIdle;
  const DriverScope scope(context_);
  if (capturing(stream_)) return State::kParked;  // a query would spoil the capture
  return driver.cuStreamQuery(stream_) == CUDA_ERROR_NOT_READY ? State::kBusy : State::kIdle;
}

bool StreamQueue::mark(size_t slot) noexcept {
  const std::scoped_lock lock(calls_);
  return record(markers_[slot]);
}

bool StreamQueue::passed(size_t slot) noexcept {
  const std::scoped_lock lock(calls_);
  return !alive_ || !pending(markers_[slot]);
}

void StreamQueue::record_tail() {
  const std::scoped_lock lock(calls_);
  record(tail_);
}

bool StreamQueue::record(CUevent& event) {
  if (!alive_) return false;
  const DriverScope scope(context_);
  return !capturing(stream_) &&
         (event != nullptr || driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) &&
         driver.cuEventRecord(event, stream_) == CUDA_SUCCESS;
}

bool StreamQueue::pending(CUevent event) const {
  if (event == nullptr) return false;
  const DriverScope scope(context_);
  return driver.cuEventQuery(event) == CUDA_ERROR_NOT_READY;
}

}  // namespace gpuslice::guest::nvidia
