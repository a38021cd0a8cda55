#pragma once

#include <functional>
#include <vector>

#include "base/clock.h"

namespace gpuslice {

/// Runs `body` in a process that is no child of this one, since this one is to become the command. It has a session of
/// its own, and keeps only stderr and the descriptors in `kept`: the command's caller may wait on any other. This waits
/// for it to end for at most `patience`. Returns false if it could not be started.
bool detach(std::vector<int> kept, const std::function<void()>& body, Duration patience = {});

}  // namespace gpuslice
