#pragma once

#include <string>

#include "base/units.h"

namespace gpuslice {

/// What this process could still take of the host's memory without being killed for it: the least of
/// the machine's, and of what each control group around it allows. `root` is for tests.
Bytes available_host_memory(const std::string& root = "");

}  // namespace gpuslice
