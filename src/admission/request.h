// What a command asks for, and the devices that could give it.
#pragma once

#include <vector>

#include "admission/policy.h"

namespace gpuslice::admission {

struct Candidate {
  Device device;
  /// Zero for none.
  Bytes limit;
  /// As the command's own list numbers the device.
  uint64_t index = 0;
};

/// Plain data, because a waiter's file holds it.
struct Terms {
  /// The slice's, once it is made.
  uint64_t id = 0;
  /// The ID of the slice around it, or zero.
  uint64_t parent = 0;
  Time arrived;
  Fraction minimum{0};
  /// Whether it takes all of the candidates, or the best one.
  uint8_t takes_all = 0;
  uint8_t swappable = 0;
  uint8_t waits = 0;
  /// Its priority under a policy, where that comes before the order of arrival.
  Priority rank = Priority::kNormal;
  uid_t user = 0;
  /// The most that its user's slices may have together: minimums on a device, and memory on all.
  Fraction most_minimums;
  Bytes most_memory{UINT64_MAX};

  void bind(const Policy& policy, Priority priority);
};

struct Request : Terms {
  static constexpr size_t kMostCandidates = 256;

  std::vector<Candidate> candidates;

  [[nodiscard]] bool is_before(const Request& other) const {
    return std::tuple(other.rank, arrived, id) < std::tuple(rank, other.arrived, other.id);
  }
};

/// Throws if it could never be met, however long it waited.
Request make_request(std::span<const Device> devices, const SliceFlags& flags, const Settings& settings,
                     const Policy& policy, const std::optional<LiveSlice>& enclosing);

}  // namespace gpuslice::admission
