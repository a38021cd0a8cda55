#pragma once

#include <string>
#include <vector>

#include "state/slice_dir.h"

namespace gpuslice::cli {

/// Throws if the command is a program that the guests cannot be loaded into.
void require_loadable(const std::string& command);

/// Becomes the command, inside the slice that `hold` keeps alive. So its streams, terminal, signals and
/// exit status are its own. Returns our exit status if that fails.
int become(const std::string& program, const std::vector<std::string>& command, const SliceDir& dir,
           const std::string& guests, const File& hold);
/// The same, in no slice.
int become_deviceless(const std::string& program, const std::vector<std::string>& command);

}  // namespace gpuslice::cli
