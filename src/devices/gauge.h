#pragma once

#include <optional>

#include "base/device.h"
#include "devices/library.h"
#include "devices/nvidia/nvml_api.h"

namespace gpuslice::devices {

/// Asks a driver how much of a device's memory is in use now, by any process. It starts NVML when it is first needed.
class MemoryGauge {
 public:
  MemoryGauge() = default;
  MemoryGauge(const MemoryGauge&) = delete;
  MemoryGauge& operator=(const MemoryGauge&) = delete;
  ~MemoryGauge() { rest(); }

  /// Zero if the driver does not say.
  Bytes operator()(const Device& device);
  /// The same for one process on an NVIDIA GPU.
  Bytes of_process(const Device& device, pid_t pid);
  /// Lets go of the driver.
  void rest();

 private:
  bool start();

  std::optional<Library> nvml_;
  /// Set while NVML is started.
  decltype(&nvmlShutdown) shut_down_ = nullptr;
};

}  // namespace gpuslice::devices
