// How much of each test GPU's memory is taken, by all processes that share TEST_DRIVER_GPUS.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <vector>

namespace test_driver::card {

/// Each process, and what it has.
std::vector<std::pair<pid_t, size_t>> holders(size_t gpu);
size_t free_bytes(size_t gpu);
/// False if the GPU is too full.
bool take(size_t gpu, size_t size);
void give_back(size_t gpu, size_t size);

}  // namespace test_driver::card
