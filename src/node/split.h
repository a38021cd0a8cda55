// Virtual devices: equal parts of each card.
#pragma once

#include <map>

#include "node/pod_slices.h"

namespace gpuslice::node {

class Split {
 public:
  Split(const Options& options, const Fleet& fleet);

  [[nodiscard]] const std::map<std::string, const Card*>& virtual_devices() const { return cards_; }
  /// Throws, naming it, for an ID that is unknown.
  [[nodiscard]] Grant grant(const Key& ids) const;
  /// Those that must not be given out, since pods that started under other settings have their memory or their time.
  [[nodiscard]] Key withheld(const std::vector<PodSlice>& slices) const;
  /// `count` of the available IDs, with the required ones among them.
  [[nodiscard]] Key prefer(const Key& available, Key required, size_t count) const;

 private:
  [[nodiscard]] const Card& card_of(const std::string& id) const;

  const Options& options_;
  std::map<std::string, const Card*> cards_;
};

}  // namespace gpuslice::node
