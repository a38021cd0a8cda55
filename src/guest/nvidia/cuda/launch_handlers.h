// Handlers for calls that put work on a device.
// A handler's `call` takes the driver's function and the program's arguments.
#pragma once

#include <tuple>
#include <type_traits>

#include "guest/nvidia/cuda/streams.h"
#include "guest/nvidia/swap/swap.h"

namespace gpuslice::guest::nvidia {

/// What a null stream means in this call.
template <bool kPerThread>
CUstream or_default(CUstream stream) {
  if (stream != nullptr) return stream;
  return kPerThread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

/// Each call has at most one stream among its arguments.
template <class... Args>
CUstream stream_among(Args... args) {
  CUstream stream = nullptr;
  const auto look = [&]<class T>(T argument) {
    if constexpr (std::is_same_v<T, CUstream>) stream = argument;
    if constexpr (std::is_same_v<T, const CUlaunchConfig*>) stream = argument != nullptr ? argument->hStream : nullptr;
  };
  (look(args), ...);
  return stream;
}

/// A kernel is told apart by its grid; a copy or a fill by its call and its extent.
template <class... Args>
WorkKey key_among(const void* call, Args... args) {
  uint64_t size = 1;
  int dimensions = 0;
  const auto look = [&]<class T>(T argument) {
    if constexpr (std::is_same_v<T, CUfunction> || std::is_same_v<T, CUgraphExec>) {
      call = argument;
      dimensions = 3;
    } else if constexpr (std::is_same_v<T, const CUlaunchConfig*>) {
      if (argument != nullptr) size = uint64_t{argument->gridDimX} * argument->gridDimY * argument->gridDimZ;
    } else if constexpr (std::is_same_v<T, unsigned>) {
      if (dimensions-- > 0) size *= argument;
    } else if constexpr (std::is_same_v<T, size_t>) {
      size *= argument;
    }
  };
  (look(args), ...);
  return work_key(call, size);
}

template <class Key, class Call>
[[gnu::always_inline]] inline CUresult paced(CUstream stream, Key key, Call call) noexcept {
  StreamQueue* queue = nullptr;
  const bool can_pace = guarded(false, [&] {
    queue = Streams::get().find(stream);
    return true;
  });
  if (!can_pace) return CUDA_ERROR_NOT_PERMITTED;
  if (queue == nullptr) return call(nullptr);

  Pacer& pacer = queue->pacer();
  const bool counted = pacer.counts(key);
  if (counted) {
    if (capturing(stream)) return call(nullptr);  // nothing runs until the graph is launched
    pacer.admit(*queue);
  }
  const CUresult result = call(queue);
  if (counted && result == CUDA_SUCCESS) {
    pacer.record(*queue, key());
  } else {
    pacer.passed_by(*queue);
  }
  return result;
}

template <class... Args>
[[gnu::noinline]] CUresult launch_timed(StreamQueue& queue, CUresult (*real)(Args...), Args... args) noexcept {
  CUfunction function = nullptr;
  const auto look = [&]<class T>(T argument) {
    if constexpr (std::is_same_v<T, CUfunction>) function = argument;
  };
  (look(args), ...);
  const auto launch = queue.before_launch(function, key_among(reinterpret_cast<const void*>(real), args...));
  const CUresult result = real(args...);
  if (launch) queue.after_launch(*launch, result == CUDA_SUCCESS);
  return result;
}

struct Launch {
  /// The driver's launch is long enough to push our code out of the processor's caches and predictors, so the
  /// usual case is one short, straight run.
  template <bool kPerThread, class... Args>
  static CUresult call(CUresult (*real)(Args...), Args... args) noexcept {
    StreamQueue* queue = Streams::cached(or_default<kPerThread>(stream_among(args...)));
    if (queue == nullptr || trace != nullptr) [[unlikely]]
      return call_slowly<kPerThread>(real, args...);
    if (queue->pacer().counts([&] { return key_among(reinterpret_cast<const void*>(real), args...); })) [[unlikely]]
      return call_slowly<kPerThread>(real, args...);
    const AccessKind kind = queue->touched.load(std::memory_order_relaxed) ? AccessKind::kMoreUse : AccessKind::kUse;
    const CUresult result = resident([&] { return real(args...); }, kind);
    queue->pacer().passed_by(*queue);
    return result;
  }

  template <bool kPerThread, class... Args>
  [[gnu::noinline]] static CUresult call_slowly(CUresult (*real)(Args...), Args... args) noexcept {
    const Uncancellable uncancellable;
    return paced(
        or_default<kPerThread>(stream_among(args...)),
        [&] { return key_among(reinterpret_cast<const void*>(real), args...); },
        [&](StreamQueue* queue) {
          return resident([&] {
            return trace != nullptr && queue != nullptr ? launch_timed(*queue, real, args...) : real(args...);
          });
        });
  }
};

struct LaunchOnMany {
  using Real = CUresult (*)(CUDA_LAUNCH_PARAMS*, unsigned, unsigned);

  template <bool>
  static CUresult call(Real real, CUDA_LAUNCH_PARAMS* launches, unsigned count, unsigned flags) noexcept {
    return pace_from(0, real, launches, count, flags);
  }

  static CUresult pace_from(unsigned first, Real real, CUDA_LAUNCH_PARAMS* launches, unsigned count, unsigned flags) {
    if (launches == nullptr || first == count || count > kMaxDevices)
      return resident([&] { return real(launches, count, flags); });
    const CUDA_LAUNCH_PARAMS& launch = launches[first];
    return paced(
        or_default<false>(launch.hStream), [&] { return work_key(launch.function, launch.gridDimX); },
        [&](StreamQueue*) { return pace_from(first + 1, real, launches, count, flags); });
  }
};

}  // namespace gpuslice::guest::nvidia
