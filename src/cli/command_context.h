#pragma once

#include <optional>

#include "admission/admission.h"
#include "devices/inventory.h"
#include "state/registry.h"

namespace gpuslice::cli {

// Of the slice that this command runs in. They ask the preloaded guest, which a script cannot unset as it could a
// variable.
std::optional<SliceDir> enclosing_dir();
SliceKind enclosing_kind();

/// Where a command runs: on the machine, or inside a slice.
class CommandContext {
 public:
  CommandContext();

  [[nodiscard]] const Registry& registry() const { return registry_; }
  /// The slice that this command runs in.
  [[nodiscard]] const std::optional<LiveSlice>& slice() const { return slice_; }

  /// Inside a slice, these are its devices at its size. Reports drivers that failed.
  [[nodiscard]] devices::Inventory inventory(bool fresh) const;
  [[nodiscard]] admission::Surroundings surroundings(const devices::Inventory& inventory) const {
    return {registry_, slice_, inventory.devices, !inventory.problems.empty(), !inventory.nvml_library.empty()};
  }

 private:
  std::optional<SliceDir> dir_;
  Registry registry_;
  std::optional<LiveSlice> slice_;
};

/// Throws unless this user may change a slice of that owner's.
void require_owner(const std::string& name, uid_t owner);
/// The slice of that name. Throws unless this user may change it.
const LiveSlice& own_slice(const std::vector<LiveSlice>& slices, const std::string& name);

/// Another user's drivers may show devices that ours do not.
void add_devices_of(const std::vector<LiveSlice>& slices, std::vector<Device>& devices);

/// A slice's devices, at the size that it sees.
std::vector<Device> devices_within(const LiveSlice& slice);

}  // namespace gpuslice::cli
