// Reading a file of each of many slices. Nearly all of the time goes to system calls.
#pragma once

#include <cstddef>
#include <functional>

namespace gpuslice::admission {

/// Calls `work`, which must not throw, once with each number below `count`. If they are many, two threads share them.
void in_two_threads(size_t count, const std::function<void(size_t)>& work);

}  // namespace gpuslice::admission
