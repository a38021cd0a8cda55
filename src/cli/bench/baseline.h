#pragma once

#include <map>
#include <tuple>

#include "measure/test.h"

namespace gpuslice::cli {

/// An earlier run's JSON.
class Baseline {
 public:
  /// Throws the cause unless the file is one, and has something to compare with these tests.
  Baseline(const std::string& path, const std::vector<measure::Test>& tests, bool latency);

  /// Says what is slower by more than `tolerance`, and what has no baseline. True if nothing is slower.
  [[nodiscard]] bool met_by(const std::vector<measure::Result>& results, Fraction tolerance) const;

 private:
  /// The operation, from, to, and the size or the number of queues.
  using Key = std::tuple<std::string, size_t, size_t, size_t>;

  static Key key(const measure::Test& test, size_t size);

  std::map<Key, double> seconds_;
};

}  // namespace gpuslice::cli
