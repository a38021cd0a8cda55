#pragma once

namespace gpuslice::guest {

/// What to load when code at `caller` asks dlopen for `file`; null, after an explanation, to refuse.
const char* choose_library(const char* file, const void* caller) noexcept;

}  // namespace gpuslice::guest
