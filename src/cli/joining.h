// Entering a slice that is already running.
#pragma once

#include "cli/command_context.h"

namespace gpuslice::cli {

/// Nothing if it has just ended.
std::optional<admission::Admitted> join(const LiveSlice& slice);

struct Change {
  std::string name;
  /// Nothing to unset it.
  std::optional<std::string> value;
};
/// What must change in this command's environment for a program to start in the slice.
std::vector<Change> changes_to_join(const CommandContext& context, const LiveSlice& slice);

}  // namespace gpuslice::cli
