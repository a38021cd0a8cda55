// What a pod's container is given.
#pragma once

#include "container/cdi_spec.h"
#include "node/grant.h"

namespace gpuslice::node {

using container::CdiSpec;
using container::Edits;
using container::Libraries;

/// Its slice, and the device files that need no runtime of a vendor's. `dir` is null for MIG instances, which need no
/// slice.
Edits slice_edits(const Options& options, const Grant& grant, const SliceDir* dir);

/// Names its GPUs to NVIDIA's runtime, by a variable or by mounts.
void tell_nvidia_runtime(const Options& options, const Grant& grant, Edits& edits);

/// NVIDIA's driver and its GPUs, through CDI. Where the node has no spec of NVIDIA's to take them from, that is left
/// to NVIDIA's runtime.
CdiSpec driver_spec(const Options& options, const Grant& grant);

}  // namespace gpuslice::node
