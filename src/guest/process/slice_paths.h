// Which slice this process is in, and its membership of it.
#pragma once

#include <string>

#include "guest/process/slice_files.h"
#include "state/slice_dir.h"

namespace gpuslice::guest {

/// The directory that the guests were loaded from.
class Libraries {
 public:
  explicit Libraries(std::string dir);

  [[nodiscard]] const std::string& dir() const { return dir_; }
  /// Whether one of these paths can be loaded. If the directory has been removed, another user may have made it again.
  [[nodiscard]] bool has(const std::string& path) const noexcept;

  const std::string preload, layer, cuda, nvml, amdsmi, loader, vulkan;

 private:
  std::string dir_;
  uid_t owner_;
};

struct SlicePaths {
  SliceDir dir;
  Libraries libraries;
  SliceFiles files;

  /// Takes this process's lock; empty on failure. Safe between vfork and exec.
  [[nodiscard]] File join() const noexcept { return dir.join(files.levels().back().record->try_open(O_RDONLY)); }
};

/// Null if this process is in no slice.
const SlicePaths* slice_paths() noexcept;

/// Puts the guests' variables back into this process's own environment, if they are missing. Returns false if the
/// guests are lost, and then takes them out.
bool restore_environment() noexcept;
/// The same, and keeps a profiler from displacing our tool.
void prepare_for_hsa() noexcept;

}  // namespace gpuslice::guest
