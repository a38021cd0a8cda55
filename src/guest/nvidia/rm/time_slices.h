// The hardware time slices of this process's contexts. The driver sets each as it makes the context, and we repeat that
// request with another length. It is the only request of our own that reaches the kernel module.
#pragma once

#include <memory>

#include "base/clock.h"
#include "guest/nvidia/rm/abi.h"

namespace gpuslice::guest::nvidia {

/// The driver has sent `request` through `fd`. The context's time slice is ours to set while the result lives.
std::shared_ptr<void> adopt_time_slice(size_t device, int fd, const rm::Control& request);

/// Whether this thread's request is ours, not the driver's.
bool setting_time_slice() noexcept;

/// What the driver asked for on one of the slice's devices. Zero if it has not, or if the module refuses us.
Duration usual_time_slice(size_t device) noexcept;

/// Gives each context on the device this time slice. Returns whether that took a request.
bool set_time_slice(size_t device, Duration length) noexcept;

}  // namespace gpuslice::guest::nvidia
