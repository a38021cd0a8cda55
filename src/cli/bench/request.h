// From the flags of `bench` to its tests. Whatever can be wrong with them is found here.
#pragma once

#include "cli/commands.h"
#include "measure/test.h"

namespace gpuslice::cli {

measure::Method read_method(const BenchOptions& options);

std::vector<measure::Test> plan_tests(const BenchOptions& options, measure::Topology& topology);

}  // namespace gpuslice::cli
