// What a container is given so that its programs are in a slice.
#pragma once

#include <map>

#include "core/slice_dir.h"
#include "node/grant.h"

namespace gpuslice::node {

struct Edits {
  struct Path {
    std::string container;
    std::string host;
    bool read_only = false;
  };

  std::map<std::string, std::string> variables;
  /// A directory comes before what is mounted inside it.
  std::vector<Path> mounts;
  std::vector<Path> device_nodes;
};

/// A copy on the host of the guests and of NVIDIA's two libraries. Each version has a directory of its
/// own, so an upgrade changes nothing under a running container.
class Libraries {
 public:
  Libraries(const Options& options, const devices::Inventory& inventory);

  /// Fills the slice's lib directory, and writes its ld.so.preload. Their paths are the container's.
  void link(const SliceDir& dir) const;
  [[nodiscard]] std::string hook() const;

 private:
  std::string host_dir_;
  std::set<std::string> names_;
};

/// `dir` is null for MIG instances, which need no slice.
Edits edits_for(const Options& options, const Grant& grant, const SliceDir* dir);

}  // namespace gpuslice::node
