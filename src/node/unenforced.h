#pragma once

#include "node/api_server.h"
#include "node/pod_slices.h"

namespace gpuslice::node {

/// Finds containers that run with no process in their slice: their images cannot load the guests, or cannot read them.
class UnenforcedWatch {
 public:
  explicit UnenforcedWatch(const Options& options);

  /// Tells the log and the pod's events of each, once.
  void look(const std::vector<PodSlice>& slices);
  [[nodiscard]] bool has(uint64_t slice) const;

 private:
  /// False if the container is not running, as while its image is pulled.
  bool report(const Owner& owner) const;

  const Options& options_;
  std::optional<ApiServer> server_;
  std::map<uint64_t, Time> asked_at_;
  mutable std::mutex mutex_;
  std::set<uint64_t> found_;
};

}  // namespace gpuslice::node
