// What the scenarios share.
#pragma once

#include <gtest/gtest.h>

#include "simulation.h"

namespace gpuslice::sim {

constexpr Priority kHigh = Priority::kHigh;
constexpr Priority kNormal = Priority::kNormal;
constexpr Priority kLow = Priority::kLow;
inline constexpr std::array kDrivers{Driver::kHonours, Driver::kIgnores, Driver::kNoTimeSlice};
constexpr Duration kUsual = Device::kUsualTimeSlice;

inline Spec bare(const Job& job, Duration time_slice = kUsual) { return {.job = job, .bare = time_slice}; }
inline Spec idle(Spec spec) { return spec.state = Spec::kIdle, spec; }

inline Result measure(const std::vector<Spec>& specs, Driver driver = Driver::kHonours, Duration length = 4s) {
  return Simulation(specs, driver).measure(length);
}

/// A server's times over its own alone, and the percent of their rate that the others keep between them.
struct Service {
  double mean = 0;
  double p99 = 0;
  double keeps = 0;
};

inline Service serve(const std::vector<Spec>& specs, Driver driver = Driver::kHonours) {
  const Result result = measure(specs, driver, 6s);
  const Outcome alone = measure({bare(specs[0].job)})[0];
  return {ratio(result[0].mean, alone.mean), ratio(result[0].p99, alone.p99),
          100 * (result.total() - result[0].share) / measure({bare(specs[1].job)}, driver, 1s)[0].share};
}

/// The servers and training jobs of bench/pair_checks.py.
constexpr std::array<std::pair<Job, Job>, 4> kPairs{{{kEagerDecoder, kImageTraining},
                                                     {kGraphDecoder, kImageTraining},
                                                     {kImageServer, kTransformerTraining},
                                                     {kGraphDecoder, kTransformerTraining}}};

}  // namespace gpuslice::sim
