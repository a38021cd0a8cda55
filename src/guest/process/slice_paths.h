// Which slice this process is in, and its membership of it.
#pragma once

#include <string>

#include "state/slice_dir.h"

namespace gpuslice::guest {

struct SlicePaths {
  SliceDir dir;
  std::string lib_dir;
  std::string cuda_path;
  std::string nvml_path;
  std::string loader_path;
};

/// Null if this library was not loaded from a slice's directory.
const SlicePaths* slice_paths() noexcept;

/// Puts the guests' variables back into this process's own environment, if they are missing.
void restore_environment() noexcept;
/// The same, and keeps a profiler from displacing our tool.
void prepare_for_hsa() noexcept;

}  // namespace gpuslice::guest
