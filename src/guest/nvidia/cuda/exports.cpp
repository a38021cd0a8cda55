// The stand-in libcuda.so.1: turns calls.def into exports, and into answers for cuGetProcAddress.
#include <array>
#include <string_view>

#include "guest/nvidia/cuda/context_handlers.h"
#include "guest/nvidia/cuda/launch_handlers.h"
#include "guest/nvidia/cuda/memory_handlers.h"
#include "guest/nvidia/cuda/sharing_handlers.h"
#include "guest/nvidia/cuda/stream_handlers.h"
#include "guest/nvidia/swap/bounds.h"

#define ONE(name, handler) ROW(name, name, handler, false)
#define TWO(name, suffix, handler) ONE(name, handler) ROW(name##_##suffix, name, handler, true)

namespace gpuslice::guest::nvidia {
namespace {

enum Row : size_t {
#define ROW(symbol, ...) kRow_##symbol,
#include "guest/nvidia/cuda/calls.def"
#undef ROW
  kRows
};

constexpr std::array<std::string_view, kRows> kNames{
#define ROW(symbol, ...) #symbol,
#include "guest/nvidia/cuda/calls.def"
#undef ROW
};

/// The driver's own functions; null where it is older than the call.
const std::array<void*, kRows> kReal{
#define ROW(symbol, ...) driver_symbol(#symbol),
#include "guest/nvidia/cuda/calls.def"
#undef ROW
};

template <Row kRow, class Handler, bool kPerThread, class Signature>
struct Hook;

template <Row kRow, class Handler, bool kPerThread, class... Args>
struct Hook<kRow, Handler, kPerThread, CUresult(Args...)> {
  [[gnu::flatten]] static CUresult call(Args... args) noexcept {
    auto* real = reinterpret_cast<CUresult (*)(Args...)>(kReal[kRow]);
    if (real == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    if (trace != nullptr) [[unlikely]]
      return call_traced(args...);
    return Handler::template call<kPerThread>(real, args...);
  }

  [[gnu::noinline]] static CUresult call_traced(Args... args) noexcept {
    TracedCall traced(*trace, kNames[kRow]);
    // A context's events go with it.
    if (std::is_same_v<Handler, DestroyContext> || std::is_same_v<Handler, ReleasePrimary>) Streams::trace_finished();
    return traced.returns(Handler::template call<kPerThread>(&in_driver, args...));
  }

  static CUresult in_driver(Args... args) {
    const TracedCall::InDriver timed(kNames[kRow]);
    return reinterpret_cast<CUresult (*)(Args...)>(kReal[kRow])(args...);
  }
};

CUresult swap_for_hook(std::string_view name, void*& function) noexcept;

/// The driver chooses the version and the stream flavour; we only recognise what it chose.
struct LookUp {
  template <bool, class Real, class... Args>
  static CUresult call(Real real, const char* name, void** function, Args... args) noexcept {
    if (const CUresult failure = real(name, function, args...)) return failure;
    return *function != nullptr ? swap_for_hook(name, *function) : CUDA_SUCCESS;
  }
};

using FixExportedRange = FixRange<1, 2>;
using FixBoundRange = FixRange<2, 3>;
using FixRangeOnDevice = FixRange<3, 4>;

#define HOOK(symbol, type, handler, per_thread) (&Hook<kRow_##symbol, handler, per_thread, decltype(::type)>::call)

template <class Handler>
constexpr bool kTouches = std::is_base_of_v<Launch, Handler> || std::is_base_of_v<Transfer, Handler>;

struct Entry {
  void* hook;
  bool paces;
  bool touches;
};

const std::array<Entry, kRows> kEntries{
#define ROW(symbol, type, handler, per_thread)                                                             \
  Entry{reinterpret_cast<void*>(HOOK(symbol, type, handler, per_thread)), std::is_same_v<handler, Launch>, \
        kTouches<handler>},
#include "guest/nvidia/cuda/calls.def"
#undef ROW
};

CUresult swap_for_hook(std::string_view name, void*& function) noexcept {
  bool launches = false;
  bool touches = false;
  for (size_t row = 0; row < kRows; ++row) {
    const Entry& entry = kEntries[row];
    if (function == kReal[row] || function == entry.hook) {
      function = entry.hook;
      return CUDA_SUCCESS;
    }
    launches |= entry.paces && kNames[row] == name && name.find("Launch") != std::string_view::npos;
    touches |= entry.touches && kNames[row] == name;
  }
  if (!touches) return CUDA_SUCCESS;
  return guarded(CUDA_ERROR_NOT_SUPPORTED, [&] {
    const Slice* slice = gpuslice_slice_3();
    if (slice != nullptr && !(launches && slice->needs_pacing()) && slice->outermost().swappable == 0)
      return CUDA_SUCCESS;
    function = nullptr;
    throw Error(
        "this driver's version of {} is newer than gpuslice, so the slice's settings cannot be "
        "enforced; upgrade gpuslice",
        name);
  });
}

}  // namespace

#define ROW(symbol, type, handler, per_thread) GPUSLICE_STAND_IN(symbol, HOOK(symbol, type, handler, per_thread))
#include "guest/nvidia/cuda/calls.def"
#undef ROW

}  // namespace gpuslice::guest::nvidia
