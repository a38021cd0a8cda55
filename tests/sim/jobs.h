// Programs, as the device sees them. The named ones have the shapes of bench/'s jobs on an H100.
#pragma once

#include "base/clock.h"

namespace gpuslice::sim {

/// It repeats a step: launch some kernels, and wait for them.
struct Job {
  int kernels = 1;
  Duration kernel{};
  /// The host's time for each launch, and between a step's end and the next.
  Duration launch = 4us;
  Duration think = 20us;
  /// After this many steps, if any, it pauses for a random time.
  int steps_in_request = 0;
  Duration shortest_pause{};
  Duration longest_pause{};
};

constexpr Job kEagerDecoder{.kernels = 330, .kernel = 2500ns, .launch = 18us};
constexpr Job kGraphDecoder{1, 1390us, 10us, 20us, 32, 30ms, 90ms};
constexpr Job kImageServer{1, 1190us, 10us, 20us, 1, 2ms, 10ms};
constexpr Job kRestlessServer{.kernel = 425us, .launch = 10us, .think = 15us};
constexpr Job kEagerServer{70, 4us, 26us, 20us, 1, 2ms, 10ms};
constexpr Job kPrefill{130, 90us, 20us, 20us, 1, 20ms, 60ms};
constexpr Job kImageTraining{.kernels = 900, .kernel = 38us, .launch = 25us, .think = 300us};
constexpr Job kTransformerTraining{.kernels = 80, .kernel = 1050us, .launch = 30us, .think = 300us};

constexpr Job kShortKernels{.kernels = 800, .kernel = 25us};
constexpr Job kLongKernels{.kernels = 4, .kernel = 5ms};
constexpr Job kGraphs{.kernels = 8, .kernel = 2500us};
constexpr Job kHugeKernels{.kernel = 50ms};
constexpr Job kWaitsAfterEach{.kernel = 25us, .launch = 2us, .think = 2us};
constexpr Job kHostBound{.kernels = 160, .kernel = 25us, .launch = 129us};
constexpr Job kProbeServer{40, 25us, 4us, 20us, 1, 9ms, 29ms};

}  // namespace gpuslice::sim
