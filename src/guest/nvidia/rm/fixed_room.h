#pragma once

#include <memory>
#include <mutex>

#include "guest/nvidia/swap/residency_client.h"

namespace gpuslice::guest::nvidia {

/// Room on a device for an allocation that cannot move, in a slice of any kind. If swappable slices fill
/// the device, it waits for them to leave, and keeps them from returning for as long as it lives.
class FixedRoom {
 public:
  /// Returns in a bounded time. If no room came, the driver refuses the allocation as on any full card.
  void wait_for(const Slice& slice, size_t device, Bytes size);

 private:
  std::unique_lock<std::mutex> one_at_a_time_;
  std::unique_ptr<ResidencyClient> residency_;
};

}  // namespace gpuslice::guest::nvidia
