// Which devices a new slice goes on.
#pragma once

#include <vector>

#include "admission/settings.h"

namespace gpuslice::admission {

class Placement {
 public:
  /// Throws if the request could never be met, however long it waited.
  Placement(std::vector<Device> devices, const std::vector<std::string>& selectors, const Settings& settings,
            bool inside_slice, bool swappable);

  struct Outcome {
    /// Empty if the slice does not fit now.
    std::vector<SliceDevice> devices;
    /// Then, the figures that say why.
    std::string shortage;
    /// They are about the minimum, not about memory.
    bool of_time = false;
  };
  /// `promised` are devices that earlier commands are waiting for.
  [[nodiscard]] Outcome choose(const std::vector<LiveSlice>& slices, std::span<const Record> outermost,
                               const std::vector<Uuid>& promised) const;

  /// Every device that the slice might go on.
  [[nodiscard]] std::vector<Uuid> wanted() const;

 private:
  struct Candidate {
    size_t index;
    Bytes limit;
  };

  void add_default_candidates(const Settings& settings);

  std::vector<Device> devices_;
  bool inside_slice_;
  bool swappable_;
  Fraction minimum_;
  /// Whether the slice takes all of the candidates, or the best one.
  bool takes_all_;
  std::vector<Candidate> candidates_;
};

}  // namespace gpuslice::admission
