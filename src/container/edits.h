// What a container is given so that its programs are in a slice.
#pragma once

#include <map>
#include <set>

#include "devices/inventory.h"
#include "state/slice_dir.h"

namespace gpuslice::container {

struct Edits {
  struct Path {
    std::string container;
    std::string host;
    bool read_only = false;
  };

  /// Mounts the slice, and the files through which it shares these devices.
  void add_slice(const SliceDir& dir, const std::vector<Device>& devices);

  std::map<std::string, std::string> variables;
  /// A directory comes before what is mounted inside it.
  std::vector<Path> mounts;
  std::vector<Path> device_nodes;
};

/// A copy on the host of the guests and of NVIDIA's two libraries. Each version has a directory of its
/// own, so an upgrade changes nothing under a running container.
class Libraries {
 public:
  Libraries(const std::string& data_dir, const devices::Inventory& inventory);

  /// Fills the slice's lib directory, and writes its ld.so.preload. Their paths are the container's.
  /// Opens its ledger to every user.
  void link(const SliceDir& dir) const;
  [[nodiscard]] std::string hook() const;

 private:
  std::string host_dir_;
  std::set<std::string> names_;
};

/// With one device, which runtimes call KIND=NAME. A runtime never sees half of the file.
void write_cdi_spec(const std::string& path, std::string_view kind, const std::string& name, const Edits& edits,
                    const std::string& hook);

}  // namespace gpuslice::container
