// The one place where a slice is made or changed, for commands and for pods. Each call throws if it refuses.
#pragma once

#include <span>

#include "admission/policy.h"
#include "state/registry.h"

namespace gpuslice::admission {

/// What a command's new slice is chosen from.
struct Surroundings {
  const Registry& registry;
  /// The slice that the command runs in, whose devices `devices` then are.
  const std::optional<LiveSlice>& enclosing;
  std::vector<Device> devices;
  /// A driver failed, so a GPU may be missing from `devices`.
  bool driver_failed = false;
  bool has_nvml = false;
};

/// Its lib directory is left empty.
struct Admitted {
  SliceDir dir;
  Record record;
  File hold;
};

/// A slice with no name of its own is named after `command`.
Admitted admit(const Surroundings& surroundings, const SliceFlags& flags, std::string_view command, SliceKind kind);

/// Whether it is the slice of this user's logins.
bool is_own_login(const LiveSlice& slice);
/// Nothing if there is one already. There must be a device.
std::optional<Admitted> admit_login(const Surroundings& surroundings);

/// `slices` are the registry's, and `slice` is among them. Returns a notice, or nothing.
std::optional<std::string> change(const Registry& registry, const std::vector<LiveSlice>& slices,
                                  const LiveSlice& slice, const SettingFlags& flags, const Policy& policy);
void set_suspended(const LiveSlice& slice, bool suspended);
/// These take the record's file, which a watcher keeps open.
void set_ending(const File& record, Ending ending);
void set_evicted(const File& record, Time until);

/// What Kubernetes has given a container. Its scheduler has already counted the memory.
struct PodRequest {
  struct Part {
    Device device;
    Bytes limit;
    Fraction cap;
    Fraction minimum{0};
  };

  uint64_t id = 0;
  std::string name;
  std::vector<Part> parts;
  uint32_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  bool swap = false;
};

/// Replaces any earlier slice with that ID.
void admit_pod(const Registry& registry, const PodRequest& request);
/// Writes a record that has been damaged or removed again.
void restore(const SliceDir& dir, const Record& record);
/// Does nothing if the slice is gone.
void rename(const SliceDir& dir, const std::string& name);
/// Reserves memory that is offered to Kubernetes, while the returned file lasts.
[[nodiscard]] File advertise(const Registry& registry, const std::string& name, const Device& device, Bytes memory);

}  // namespace gpuslice::admission
