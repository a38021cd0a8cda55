// What the parts of the test driver share. It aborts on a call that the real driver might crash on.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <vector>

#include "devices/nvidia/cuda_api.h"
#include "engine.h"
#include "machine.h"
#include "module.h"

#define API extern "C" __attribute__((visibility("default"))) CUresult

struct CUctx_st {
  CUdevice device = 0;
  bool alive = false;
  int retained = 0;
  test_driver::module::Handle group = 0;
  CUstream legacy = nullptr;
  std::vector<CUstream> streams;
};

namespace test_driver {

struct Device {
  size_t gpu;
  module::Handle object;
  CUctx_st primary;
};

/// Those that CUDA_VISIBLE_DEVICES showed at cuInit.
std::deque<Device>& devices();
CUcontext current();
bool idle(CUcontext context);
CUresult submit(CUstream stream, Work work);
std::vector<std::shared_ptr<Lane>> busy_lanes(CUcontext context);
void spoil_captures(CUcontext context);
void forget_streams(CUcontext context);
void forget_memory(CUcontext context);
/// Whether virtual memory management has mapped the address.
bool is_mapped(CUdeviceptr address);

inline std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(Engine::get().mutex); }

inline void require(bool condition, const char* misuse) {
  if (condition) return;
  (void)std::fprintf(stderr, "test driver: %s\n", misuse);
  std::abort();
}

}  // namespace test_driver
