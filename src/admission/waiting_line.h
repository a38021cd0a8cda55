#pragma once

#include <string>
#include <vector>

#include "base/device.h"
#include "base/posix.h"

namespace gpuslice::admission {

/// A place in the line of `run --wait` commands, so that a large slice is not passed for ever by small
/// ones. It is a file in the state directory, and lapses if its owner stops refreshing it.
class PlaceInLine {
 public:
  PlaceInLine(std::string state_dir, const std::vector<Uuid>& wanted);
  PlaceInLine(const PlaceInLine&) = delete;
  PlaceInLine& operator=(const PlaceInLine&) = delete;
  ~PlaceInLine();

  /// Keeps the place, and returns the devices that those further ahead are waiting for.
  [[nodiscard]] std::vector<Uuid> wanted_ahead() const;

 private:
  std::string state_dir_;
  std::string name_;
  File file_;
};

}  // namespace gpuslice::admission
