// A stand-in libhsakmt, on which the real HSA runtime runs with no AMD GPU. Kernels do not run.
// Node 0 is the host. GPUs A and B are linked by XGMI; C has no peer. B and C have no UUID.
#pragma once

#pragma GCC visibility push(default)
#include <hsakmt.h>
#pragma GCC visibility pop

#include <array>
#include <chrono>
#include <cstdint>
#include <string_view>

#define API extern "C" __attribute__((visibility("default"))) HSAKMT_STATUS

namespace test_hsakmt {

struct Node {
  std::string_view name;
  uint64_t unique_id;
  uint32_t units;
  uint64_t memory;
  uint64_t hive;
};

constexpr uint64_t kGiB = uint64_t{1} << 30;

constexpr std::array<Node, 4> kNodes{{
    {"Test host", 0, 0, 64 * kGiB, 0},
    {"Test Radeon A", 0x0123456789abcdef, 60, 16 * kGiB, 7},
    {"Test Radeon B", 0, 40, 8 * kGiB, 7},
    {"Test Radeon C", 0, 40, 8 * kGiB, 0},
}};

/// Every clock ticks in nanoseconds.
inline uint64_t ticks() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

}  // namespace test_hsakmt
