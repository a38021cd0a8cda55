#pragma once

#include <string_view>

namespace gpuslice::node {

/// A Kubernetes quantity. Unlike our own sizes, "1G" is decimal there.
double parse_quantity(std::string_view text);

}  // namespace gpuslice::node
