#pragma once

#include <functional>

#include "node/http.h"
#include "node/service.h"
#include "node/unenforced.h"

namespace gpuslice::node {

using Check = std::function<bool()>;

/// Serves /metrics, /healthz and /readyz.
HttpListener serve_monitoring(const Node& node, const UnenforcedWatch& unenforced, const Check& alive,
                              const Check& ready);

}  // namespace gpuslice::node
