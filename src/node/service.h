// The two ways to serve the kubelet.
#pragma once

#include <memory>

#include "node/pod_slices.h"

namespace gpuslice::node {

constexpr std::string_view kDriverName = "gpuslice";
/// A claim's CDI device is this, "=", and its UID.
constexpr std::string_view kCdiKind = "gpuslice.local/claim";

struct Node {
  const Options& options;
  const Fleet& fleet;
  PodSlices& slices;
};

class Service {
 public:
  virtual ~Service() = default;
  /// Called several times a second, to stay registered. Throws while that fails.
  virtual void tend() = 0;
  [[nodiscard]] virtual bool ready() const = 0;
};

std::unique_ptr<Service> serve_device_plugin(const Node& node);
std::unique_ptr<Service> serve_dra(const Node& node);

/// Asks the kubelet which container has each grant. Throws if it does not answer.
std::map<Key, Owner> list_owners(const Options& options);

}  // namespace gpuslice::node
