// The machine that the test driver pretends to be: two GPUs of unequal size.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <string_view>

namespace test_driver {

struct Gpu {
  std::string_view id;
  std::string_view uuid_bytes;
  const char* name;
  const char* bus_id;
  size_t total;
};

constexpr size_t kMiB = size_t{1} << 20;

constexpr std::array<Gpu, 2> kGpus{{
    {"GPU-61616161-6161-6161-6161-616161616161", "aaaaaaaaaaaaaaaa", "Test GPU A", "0000:01:00.0", 16384 * kMiB},
    {"GPU-61626262-6262-6262-6262-626262626262", "abbbbbbbbbbbbbbb", "Test GPU B", "0000:02:00.0", 8192 * kMiB},
}};

}  // namespace test_driver
