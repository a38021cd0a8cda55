// From a request to a new slice's files.
#pragma once

#include "cli/command_context.h"
#include "cli/commands.h"

namespace gpuslice::cli {

struct Admitted {
  SliceDir dir;
  Record record;
  File hold;
  devices::Inventory inventory;
};

/// Throws if the slice is refused. Its lib directory is left empty.
Admitted admit(const CommandContext& context, const RunOptions& options, SliceKind kind);

}  // namespace gpuslice::cli
