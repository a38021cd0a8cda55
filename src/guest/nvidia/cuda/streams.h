#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "guest/nvidia/cuda/stream_queue.h"
#include "guest/per_process.h"

namespace gpuslice::guest::nvidia {

/// The streams that this process has launched on.
class Streams {
 public:
  static Streams& get() { return PerProcess<Streams>::get(); }

  /// The queue for a launch; `stream` is never null. Null if the driver will reject the launch anyway.
  /// Throws if the launch cannot be paced. The usual case takes no lock.
  StreamQueue* find(CUstream stream) {
    const uintptr_t key = key_of(stream);
    StreamQueue* queue = in_cache(key);
    return queue != nullptr ? queue : find_slowly(key, stream);
  }

  /// The usual case of `find` alone; otherwise null.
  static StreamQueue* cached(CUstream stream) noexcept {
    const Streams* self = PerProcess<Streams>::peek();
    return self != nullptr ? self->in_cache(key_of(stream)) : nullptr;
  }

  void before_destroy(CUstream stream);
  /// Whether any of them has unfinished work.
  bool any_busy();
  static void trace_finished() noexcept;

  /// Calls `destroy`, which returns whether the context is gone, with our own calls kept out of that context. It may
  /// wait long for the device, so it holds no lock that launches in other contexts need.
  template <class Destroy>
  bool destroy_context(CUcontext context, Destroy destroy) {
    std::unique_lock excluded(shared_.calls);
    const auto closing = shared_.closing.insert(context);
    excluded.unlock();
    const bool gone = destroy();

    const std::scoped_lock lock(mutex_);
    excluded.lock();
    shared_.closing.erase(closing);
    if (gone) lose_context(context);
    excluded.unlock();
    recycle_finished();
    return gone;
  }

  /// Held while a stream may enter a capture, so that it cannot do so between a check and a query.
  std::mutex& calls() { return shared_.calls; }
  std::atomic<bool> ever_captured{false};

  /// Default streams differ by context, and the per-thread one by thread too.
  static uintptr_t key_of(CUstream stream) {
    if (stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) return reinterpret_cast<uintptr_t>(stream);
    const auto context = reinterpret_cast<uintptr_t>(current_context());
    if (context == 0) return 0;
    return stream == CU_STREAM_LEGACY ? context + 1 : (context * 0x9e3779b97f4a7c15 + pthread_self()) | 2;
  }

 private:
  static constexpr int kCacheBits = 10;

  static size_t cache_index(uintptr_t key) { return key * 0x9e3779b97f4a7c15 >> (64 - kCacheBits); }

  [[nodiscard]] StreamQueue* in_cache(uintptr_t key) const {
    StreamQueue* queue = cache_[cache_index(key)].load(std::memory_order_acquire);
    if (queue == nullptr || key == 0 || queue->key.load(std::memory_order_acquire) != key) [[unlikely]]
      return nullptr;
    return queue;
  }

  StreamQueue* find_slowly(uintptr_t key, CUstream stream);
  void lose_context(CUcontext context);
  void retire(StreamQueue& queue);
  void recycle_finished();

  std::array<std::atomic<StreamQueue*>, size_t{1} << kCacheBits> cache_{};
  /// Lock order: this, then a pacer's, then `shared_.calls`.
  std::mutex mutex_;
  StreamQueue::Shared shared_;
  /// Queues are reused and never freed, so a stale pointer in the cache is safe to check.
  std::deque<StreamQueue> all_;
  std::unordered_map<uintptr_t, StreamQueue*> live_;
  std::vector<StreamQueue*> retired_;
  std::vector<StreamQueue*> spare_;
};

}  // namespace gpuslice::guest::nvidia
