// What the benchmark runs, and what comes of it.
#pragma once

#include <string_view>

#include "measure/statistics.h"
#include "measure/topology.h"

namespace gpuslice::measure {

enum class Operation : uint8_t { kCopy, kBothWays, kRead, kWrite, kQueues };

constexpr std::string_view to_string(Operation operation) {
  constexpr std::array<std::string_view, 5> kNames{"copy", "both_ways", "read", "write", "queues"};
  return kNames[static_cast<size_t>(operation)];
}

/// Data goes from `from` to `to`: a read from a pool to an agent, and a write from an agent to a pool.
struct Test {
  Operation operation = Operation::kCopy;
  size_t from = 0;
  size_t to = 0;
  /// In bytes, or in queues; ascending.
  std::vector<size_t> sizes;

  [[nodiscard]] bool copies() const { return operation == Operation::kCopy || operation == Operation::kBothWays; }
  /// The agent that does the work.
  [[nodiscard]] size_t agent() const { return operation == Operation::kRead || (copies() && from == 0) ? to : from; }
  [[nodiscard]] size_t other() const { return agent() == from ? to : from; }
  /// "copy from pool 0 to pool 1"
  [[nodiscard]] std::string title() const;
};

struct Method {
  bool latency = false;
  bool verify = false;
  bool host_timer = false;
  /// A cap acts between launches, and over tenths of a second, so it shows only in long samples.
  bool capped = false;
  std::optional<Word> fill;
  /// For the samples of all the tests, if they are to be fewer than usual.
  std::optional<Duration> budget;
};

struct Point {
  size_t size = 0;
  size_t samples = 0;
  bool on_device = false;
  Summary seconds;
  /// Bytes moved, in GB/s: twice the size both ways, and in a copy within one pool.
  Summary rate;
  /// Both ways at the largest size: GB/s when the slower direction carries less, so that neither ends alone.
  std::optional<double> balanced_rate;
  bool verified = false;
  /// The first byte that was wrong, if one was.
  std::optional<size_t> wrong_offset;
};

struct Result {
  Test test;
  std::optional<Api> api;
  std::vector<Point> points;
};

/// For a test of queues.
size_t concurrent_queues(const Result& result);

}  // namespace gpuslice::measure
