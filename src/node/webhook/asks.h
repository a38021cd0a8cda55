// What a pod asks for in the words of HAMi, KAI or Volcano, with each tool's own units and defaults.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace gpuslice::node::webhook {

using Json = nlohmann::json;

/// For one container.
struct Ask {
  /// The container, in the pod.
  Json::json_pointer container;
  /// The field that gives its memory, with its value, for messages.
  std::string source;
  uint32_t count = 1;
  /// Of each device; nothing for all of it.
  std::optional<MemoryRequest> memory;
  /// In percent; zero for none.
  double cap = 0;
  std::optional<Priority> priority;
};

/// Which devices a pod will take.
struct Choice {
  /// CEL expressions, which must all hold.
  std::vector<std::string> selectors;
  bool one_numa_node = false;
};

/// Removes the requests from the pod, since no node offers them. Throws, naming the field, if one is malformed.
std::vector<Ask> take_asks(Json& pod);
Choice read_choice(const Json& pod);

}  // namespace gpuslice::node::webhook
