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

  /// Mounts the slice, and the files through which it shares these devices. Hides the devices from programs that do not
  /// load the guests.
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
  /// What is already there is kept.
  void link(const SliceDir& dir) const;
  [[nodiscard]] std::string hook() const;

 private:
  std::string host_dir_;
  std::set<std::string> names_;
};

/// Moves a new slice's ledger to where only its containers and its maker can write it.
void make_ledger_private(const SliceDir& dir);

/// Keeps the copy of such a ledger, which other users of the host read.
class LedgerCopy {
 public:
  void refresh(const SliceDir& dir);

 private:
  File copy_;
};

}  // namespace gpuslice::container
