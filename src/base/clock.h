#pragma once

#include <chrono>

namespace gpuslice {

using namespace std::chrono_literals;

/// CLOCK_MONOTONIC, which every process on a machine shares.
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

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
