// An RPATH comes before LD_LIBRARY_PATH, so it can lead past the CUDA stand-in, which charges managed memory and paces
// launches. It does not if a library of that name is already loaded. So a program with one is started again with the
// stand-in preloaded, and the stand-in is loaded before a library that needs the driver.
#pragma once

namespace gpuslice::guest {

/// Whether the shared object at that path names NVIDIA's driver among its dependencies.
bool needs_cuda_driver(const char* path) noexcept;

}  // namespace gpuslice::guest
