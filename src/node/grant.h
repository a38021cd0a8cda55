#pragma once

#include <set>
#include <vector>

#include "node/fleet.h"

namespace gpuslice::node {

/// What Kubernetes has given a container or a claim: virtual devices' IDs, or a claim's UID. Its slice's
/// ID follows from this alone, so every process and release finds the same slice.
using Key = std::set<std::string>;

struct Grant {
  struct Part {
    const Card* card;
    Bytes limit;
    Fraction cap;
    Fraction minimum{0};
  };

  Key key;
  /// Each card once.
  std::vector<Part> parts;
  uint32_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  bool swap = false;
};

}  // namespace gpuslice::node
