// The parts of `gpuslice check`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/command_context.h"
#include "measure/route.h"

namespace gpuslice::cli {

enum class Verdict : uint8_t { kPass, kFail, kSkipped };

struct Finding {
  std::string_view check;
  Verdict verdict = Verdict::kPass;
  /// The values that were seen; for a failure, what to do; for a skip, the reason.
  std::string detail;
  std::optional<size_t> device;
  std::optional<Api> api;
};

using Findings = std::vector<Finding>;

/// How each API shows one device.
using Views = std::map<Api, measure::Sighting>;

/// What cl_khr_device_uuid requires of an OpenCL device's identity.
Findings check_opencl_identity(const Device& device);

/// That the UUID which `api` states for a device is its own, and is the one that other APIs state.
Findings compare_identities(const std::vector<Views>& all, size_t device, Api api);

/// If it does not hold, the detail says what to do about it.
Finding judge(std::string_view check, bool holds, const std::string& seen, Api api);

/// Runs two slices side by side. Throws if either fails.
Findings check_priority(const Device& device, Api api);

/// Starts real slices on the device, and reaches it through `api` from inside them.
Findings check_enforcement(const CommandContext& context, const Device& device, Api api,
                           const measure::Sighting& outside);

}  // namespace gpuslice::cli
