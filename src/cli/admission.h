// From a request to a new slice's files.
#pragma once

#include "cli/commands.h"
#include "cli/site.h"

namespace gpuslice::cli {

struct Admitted {
  SliceDir dir;
  Record record;
  File hold;
  devices::Inventory inventory;
};

/// Throws if the slice is refused. Its lib directory is left empty.
Admitted admit(const Site& site, const RunOptions& options, SliceKind kind);

}  // namespace gpuslice::cli
