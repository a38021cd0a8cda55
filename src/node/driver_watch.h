#pragma once

#include <future>

#include "node/fleet.h"

namespace gpuslice::node {

/// Notices when the node's devices or drivers are no longer those that this process started with.
class DriverWatch {
 public:
  DriverWatch(const Options& options, const Fleet& fleet);

  enum class Change {
    kNone,
    /// A new process would find the new ones.
    kDevices,
    /// It takes a new container, into which the runtime mounts the new driver.
    kKernelModule
  };
  /// It does not wait for a driver, which may hang.
  Change look();

 private:
  const Options& options_;
  const Fleet& fleet_;
  const std::string module_;
  std::string files_;
  Time asked_at_ = Clock::now();
  Duration pause_;
  std::future<devices::Inventory> answer_;
};

}  // namespace gpuslice::node
