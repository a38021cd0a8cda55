// ROCr's headers, and the few newer names that the oldest supported ones lack.
#pragma once

#define AMD_INTERNAL_BUILD  // otherwise hsa_api_trace.h looks for its neighbours under inc/
#include <hsa/hsa_api_trace.h>

#include <array>
#include <cstddef>

namespace gpuslice::devices {

constexpr const char* kHsaLibrary = "libhsa-runtime64.so.1";

/// HSA_AMD_AGENT_INFO_MEMORY_AVAIL
constexpr int kAgentFreeMemory = 0xA015;
/// HSA_AMD_AGENT_INFO_NUM_XCC
constexpr int kAgentDies = 0xA111;

/// hsa_amd_queue_create_desc_t
struct QueueRequest {
  static constexpr uint8_t kCompute = 0;

  uint32_t version_and_flags;
  uint8_t engine;
  std::array<uint8_t, 27> other;
  /// Filled in by the runtime.
  hsa_queue_t* queue;
  // Of a compute queue.
  const uint32_t* mask;
  uint32_t type;
  uint32_t private_size;
  uint32_t mask_bits;
  std::array<uint8_t, 36> rest;
};
static_assert(sizeof(QueueRequest) == 96 && offsetof(QueueRequest, queue) == 32);

/// AMD's attributes lie outside the enumeration that they are passed as.
inline hsa_agent_info_t as_attribute(int attribute) { return static_cast<hsa_agent_info_t>(attribute); }

}  // namespace gpuslice::devices
