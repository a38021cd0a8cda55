#pragma once

#include "guest/nvidia/swap/heaps.h"
#include "guest/nvidia/swap/mover.h"
#include "guest/nvidia/swap/sharing.h"
#include "guest/per_process.h"

namespace gpuslice::guest::nvidia {

/// Everything that makes a process swappable.
class Swap {
 public:
  /// Null in a slice without --swap, which then pays nothing for it, and before the driver has started.
  static Swap* if_on() { return PerProcess<Swap>::peek(); }

  /// For PerProcess, once.
  Swap();
  void after_fork();

  void adopt_context(CUcontext context, CUdevice ordinal, size_t device);
  /// The caller has held the mover still since before the context was destroyed.
  void lose_context(CUcontext context);

  Store store;
  Heaps heaps{store};
  Exports exports{store};
  Mover mover{store, [this](bool everything) { heaps.tidy(everything); }};
};

/// Makes a call with all movable memory on the device.
template <class Call>
[[gnu::always_inline]] inline CUresult resident(Call call, AccessKind kind = AccessKind::kUse) {
  Swap* swap = Swap::if_on();
  if (swap == nullptr) [[likely]]
    return call();
  const AccessGuard guard(swap->store.access, kind);
  return guard ? call() : CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace gpuslice::guest::nvidia
