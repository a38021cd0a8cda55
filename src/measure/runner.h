#pragma once

#include <functional>

#include "measure/test.h"

namespace gpuslice::measure {

struct Progress {
  /// Before each point, with how many are done and how many there are.
  std::function<void(const Test& test, size_t done, size_t all)> starting;
  /// After each, with its test's result so far.
  std::function<void(const Result& result)> measured;
};

/// The tests must have been validated. Wrong data does not stop them.
std::vector<Result> run_tests(Topology& topology, const std::vector<Test>& tests, const Method& method,
                              const Progress& progress);

}  // namespace gpuslice::measure
