#pragma once

#include "node/fleet.h"

namespace gpuslice::node {

/// A container has its devices' shared tables by bind mounts, so it cannot follow them to new files. The node keeps a
/// second name for each, and puts it back if the first is removed or replaced.
/// With `in_use` false, a table that another user owns, and that systemd would remove at their logout, is replaced.
void keep_tables(const std::string& state_dir, const Fleet& fleet, bool in_use);

}  // namespace gpuslice::node
