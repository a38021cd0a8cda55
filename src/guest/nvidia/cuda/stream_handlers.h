// Handlers for calls that change what may be asked of a stream.
#pragma once

#include "guest/nvidia/cuda/launch_handlers.h"

namespace gpuslice::guest::nvidia {

template <class Call>
CUresult entering_capture(Call call) {
  Streams& streams = Streams::get();
  streams.ever_captured = true;
  const std::scoped_lock lock(streams.calls());
  return call();
}

/// Waiting for the device would spoil a capture, so swap must know of each one.
inline void note_capture(CUstream stream, bool open) {
  Swap* swap = Swap::if_on();
  if (swap == nullptr) return;
  const std::scoped_lock lock(swap->store.mutex);
  if (open) {
    swap->store.captures[Streams::key_of(stream)] = current_context();
  } else {
    swap->store.captures.erase(Streams::key_of(stream));
  }
}

struct BeginCapture {
  template <bool kPerThread, class... Args>
  static CUresult call(CUresult (*real)(Args...), Args... args) noexcept {
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
      return resident([&] {
        const CUresult result = entering_capture([&] { return real(args...); });
        if (result == CUDA_SUCCESS) note_capture(or_default<kPerThread>(stream_among(args...)), true);
        return result;
      });
    });
  }
};

struct EndCapture {
  template <bool kPerThread, class Real, class... Args>
  static CUresult call(Real real, CUstream stream, Args... args) noexcept {
    const CUresult result = real(stream, args...);
    // Most failures end the capture too.
    if (Swap::if_on() != nullptr && !capturing(or_default<kPerThread>(stream)))
      note_capture(or_default<kPerThread>(stream), false);
    return result;
  }
};

/// Waiting for a captured event brings a stream into that capture.
struct JoinCapture {
  template <bool, class... Args>
  static CUresult call(CUresult (*real)(Args...), Args... args) noexcept {
    const Streams* streams = PerProcess<Streams>::peek();
    if (streams == nullptr || !streams->ever_captured) return real(args...);
    return entering_capture([&] { return real(args...); });
  }
};

struct DestroyStream {
  template <bool>
  static CUresult call(CUresult (*real)(CUstream), CUstream stream) noexcept {
    return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
      Streams::get().before_destroy(stream);
      note_capture(stream, false);
      return real(stream);
    });
  }
};

}  // namespace gpuslice::guest::nvidia
