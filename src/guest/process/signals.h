#pragma once

#include "base/clock.h"

namespace gpuslice::guest {

/// When the program last handled SIGINT, SIGTERM or SIGUSR1. Most handlers only set a flag, which the program cannot
/// act on while its thread is held.
Time last_signal() noexcept;

}  // namespace gpuslice::guest
