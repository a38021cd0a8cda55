// gpuslice-node webhook
#pragma once

#include <functional>

#include "node/options.h"

namespace gpuslice::node::webhook {

/// Until `rest`, which waits a moment, returns false.
void serve(const Options& options, const std::function<bool()>& rest);

}  // namespace gpuslice::node::webhook
