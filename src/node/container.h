#pragma once

#include "container/edits.h"
#include "node/grant.h"

namespace gpuslice::node {

using container::Edits;
using container::Libraries;

/// A pod's devices, and its slice. `dir` is null for MIG instances, which need no slice.
Edits edits_for(const Options& options, const Grant& grant, const SliceDir* dir);

}  // namespace gpuslice::node
