#pragma once

#include "state/record.h"
#include "state/slice_dir.h"

namespace gpuslice::cli {

constexpr Duration kUsualGrace = 10s;

/// A slice that can be watched and ended even after its paths have been removed.
class OpenSlice {
 public:
  explicit OpenSlice(const SliceDir& dir);

  [[nodiscard]] bool running() const;
  /// SIGTERM, and SIGKILL after `grace`. False if a process is left that this user cannot signal.
  bool end(Ending why, Duration grace) const;

  const SliceDir dir;
  const File record;
  const File membership;
};

}  // namespace gpuslice::cli
