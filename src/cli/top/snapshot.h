// What `top` shows, as figures.
#pragma once

#include <deque>
#include <map>

#include "cli/command_context.h"
#include "cli/waiters.h"
#include "devices/library.h"
#include "state/use.h"

namespace gpuslice::cli {

/// Parts of a device's time, oldest first.
using History = std::deque<double>;

/// A slice on one device, or a process that is in none.
struct Tenant {
  /// Empty for a process.
  std::string slice;
  std::string label;
  std::string user;
  DeviceUse use;
  std::optional<Bytes> limit;
  Fraction cap;
  uint32_t weight = kDefaultWeight;
  Priority priority = Priority::kNormal;
  bool swappable = false;
  bool suspended = false;
  bool timed = false;
  History history;
  /// A concurrent slice, or a process that is the server of some.
  bool concurrent = false;
};

struct DeviceView {
  Device device;
  Bytes used;
  Bytes reserved;
  double busy = 0;
  History history;
  std::vector<Tenant> tenants;
};

struct Snapshot {
  std::vector<DeviceView> devices;
  std::vector<WaiterView> waiters;
};

class Observer {
 public:
  Observer();
  /// Each call adds a point to the histories.
  Snapshot look();

 private:
  void add_outsiders(DeviceView& view, const std::vector<LiveSlice>& slices) const;

  CommandContext context_;
  std::vector<Device> devices_;
  /// Empty unless it has started.
  std::optional<devices::Library> nvml_;
  /// By device, and by slice or zero.
  std::map<std::pair<size_t, uint64_t>, History> histories_;
};

}  // namespace gpuslice::cli
