// The CDI specs that NVIDIA's toolkit has left on the node, which say how to give a container the driver.
#pragma once

#include "container/cdi_spec.h"
#include "node/grant.h"

namespace gpuslice::node {

class NvidiaSpec {
 public:
  /// The GPU Operator's, or else the toolkit's own. It is read anew for each container, since a new driver changes it.
  static std::optional<NvidiaSpec> find(const Options& options);

  /// The operator's has one device, which is all GPUs. Where it exists, NVIDIA's runtime looks bare UUIDs up in it.
  [[nodiscard]] bool is_operators() const;
  /// The driver, and only these cards. Nothing if it cannot tell them from the others.
  [[nodiscard]] std::optional<container::CdiSpec> for_cards(const std::vector<const Card*>& cards) const;

 private:
  explicit NvidiaSpec(nlohmann::json spec) : spec_(std::move(spec)) {}
  [[nodiscard]] nlohmann::json edits_of(const Card& card) const;

  nlohmann::json spec_;
};

}  // namespace gpuslice::node
