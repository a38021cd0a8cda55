// ROCr's headers, and the few newer names that the oldest supported ones lack.
#pragma once

#define AMD_INTERNAL_BUILD  // otherwise hsa_api_trace.h looks for its neighbours under inc/
#include <hsa/hsa_api_trace.h>

namespace gpuslice::devices {

constexpr const char* kHsaLibrary = "libhsa-runtime64.so.1";

/// HSA_AMD_AGENT_INFO_MEMORY_AVAIL
constexpr int kAgentFreeMemory = 0xA015;

/// AMD's attributes lie outside the enumeration that they are passed as.
inline hsa_agent_info_t as_attribute(int attribute) { return static_cast<hsa_agent_info_t>(attribute); }

}  // namespace gpuslice::devices
