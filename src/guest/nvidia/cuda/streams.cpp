#include "guest/nvidia/cuda/streams.h"

#include <algorithm>

namespace gpuslice::guest::nvidia {

StreamQueue* Streams::find_slowly(uintptr_t key, CUstream stream) {
  if (key == 0) return nullptr;
  const std::scoped_lock lock(mutex_);
  auto known = live_.find(key);
  if (known == live_.end()) {
    CUcontext context = nullptr;
    if (capturing(stream) || driver.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS) return nullptr;
    const Placement placement = place(context);
    Pacer* pacer = placement.slice.pacer(placement.device);
    if (pacer == nullptr) throw Error("refusing a launch, because it cannot be held to the slice's share");

    recycle_finished();
    if (spare_.empty()) spare_.push_back(&all_.emplace_back(shared_));
    StreamQueue& queue = *spare_.back();
    queue.open(*pacer, placement.device, context, stream);
    if (!pacer->attach(queue)) throw std::bad_alloc();
    spare_.pop_back();
    queue.key = key;
    known = live_.emplace(key, &queue).first;
  }
  cache_[cache_index(key)].store(known->second, std::memory_order_release);
  return known->second;
}

void Streams::before_destroy(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  const auto known = live_.find(reinterpret_cast<uintptr_t>(stream));
  if (known == live_.end()) return;
  known->second->outlive_stream();
  retire(*known->second);
}

bool Streams::any_busy() {
  const std::scoped_lock lock(mutex_);
  return std::any_of(all_.begin(), all_.end(), [](StreamQueue& queue) { return queue.state() == Queue::State::kBusy; });
}

void Streams::trace_finished() noexcept {
  Streams* self = PerProcess<Streams>::peek();
  if (self == nullptr) return;
  const std::scoped_lock lock(self->mutex_);
  for (StreamQueue& queue : self->all_) queue.state();
}

void Streams::lose_context(CUcontext context) {
  shared_.presences.erase(context);
  shared_.lingers.erase(context);
  for (StreamQueue& queue : all_) {
    if (queue.context() != context) continue;
    queue.lose_context();
    if (queue.key != 0) retire(queue);
  }
}

void Streams::retire(StreamQueue& queue) {
  live_.erase(queue.key.exchange(0));
  retired_.push_back(&queue);
}

void Streams::recycle_finished() {
  std::erase_if(retired_, [&](StreamQueue* queue) {
    if (queue->state() == Queue::State::kBusy) return false;
    queue->pacer().detach(*queue);
    queue->close();
    spare_.push_back(queue);
    return true;
  });
}

}  // namespace gpuslice::guest::nvidia
