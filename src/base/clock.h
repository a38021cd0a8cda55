#pragma once

#include <chrono>

namespace gpuslice {

using namespace std::chrono_literals;

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::nanoseconds;

/// The machine's CLOCK_MONOTONIC, which every process shares, whatever its time namespace or its preloaded libraries.
struct Clock {
  /// Safe in a signal handler once it has been called outside one.
  static Time now() noexcept;
  /// Cheaper, and up to a few milliseconds behind.
  static Time coarse() noexcept;
};

/// Earlier than anything that a policy remembers, even just after boot.
constexpr Time kLongAgo{-24h};
constexpr Duration kForever = 24h;

constexpr Duration scale(Duration duration, double factor) {
  return Duration(static_cast<Duration::rep>(static_cast<double>(duration.count()) * factor));
}

constexpr double ratio(Duration part, Duration whole) {
  return static_cast<double>(part.count()) / static_cast<double>(whole.count());
}

}  // namespace gpuslice
