// hazards cancel | soak COUNT: things that programs do, and that a guest must not mind.
#include <pthread.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>

#include "devices/nvidia/cuda_api.h"

namespace {

void must(CUresult result) {
  if (result != CUDA_SUCCESS) std::abort();
}

/// The test driver's kernel, which adds one to a word after a time.
void spin(uint64_t nanoseconds) {
  static CUfunction kernel = [] {
    CUfunction found = nullptr;
    return must(cuModuleGetFunction(&found, nullptr, "spin")), found;
  }();
  static uint32_t done = 0;
  void* word = &done;
  std::array<void*, 2> arguments{static_cast<void*>(&word), &nanoseconds};
  must(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr));
}

void* launch_until_cancelled(void* context) {
  must(cuCtxSetCurrent(static_cast<CUcontext>(context)));
  for (;; pthread_testcancel()) spin(1'000'000);
}

void cancel(CUcontext context) {
  for (int round = 0; round < 10; ++round) {
    pthread_t thread{};
    pthread_create(&thread, nullptr, launch_until_cancelled, context);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
  }
}

/// Prints the KiB that it has resident and its descriptors, after a tenth of the rounds and after all.
void soak(int rounds) {
  for (int round = 1; round <= rounds; ++round) {
    CUdeviceptr block = 0;
    must(cuMemAlloc_v2(&block, size_t{2} << 20));
    spin(0);
    must(cuMemFree_v2(block));
    if (round != rounds / 10 && round != rounds) continue;
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    std::cout << 4 * pages << ' ' << std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}) << '\n';
  }
}

}  // namespace

int main(int count, char** words) {
  CUcontext context = nullptr;
  must(cuInit(0));
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxSetCurrent(context));
  count > 2 ? soak(std::stoi(words[2])) : cancel(context);
}
