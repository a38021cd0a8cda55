#include "cli/command_context.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "cli/report.h"

namespace gpuslice::cli {
namespace {

std::string configured_state_dir() {
  const char* value = getenv("GPUSLICE_STATE_DIR");
  // Quotas count the slices of one directory.
  const bool fixed = admission::Policy::file_in_force() == admission::kSystemPolicy;
  if (fixed || value == nullptr || *value == '\0') return "/dev/shm/gpuslice";
  return (std::filesystem::absolute(value) / "").lexically_normal().parent_path();
}

}  // namespace

std::optional<SliceDir> enclosing_dir() {
  auto* ask = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "gpuslice_slice_dir"));
  const char* path = ask != nullptr ? ask() : nullptr;
  return path != nullptr ? SliceDir::at(path) : std::nullopt;
}

SliceKind enclosing_kind() {
  auto* ask = reinterpret_cast<SliceKind (*)()>(dlsym(RTLD_DEFAULT, "gpuslice_slice_kind"));
  return ask != nullptr ? ask() : SliceKind::kCommand;
}

CommandContext::CommandContext() : dir_(enclosing_dir()), registry_(dir_ ? dir_->state_dir() : configured_state_dir()) {
  if (!dir_) return;
  Listing listing = list_slices(registry_.path());
  for (LiveSlice& slice : listing.slices) {
    if (slice.dir.path() == dir_->path()) slice_ = std::move(slice);
  }
  if (!slice_) throw Error("this command runs in a slice whose files at {} cannot be read", dir_->path());
}

devices::Inventory CommandContext::inventory(bool fresh) const {
  if (slice_) {
    devices::Inventory inventory{.devices = devices_within(*slice_)};
    inventory.in_use.resize(inventory.devices.size());
    return inventory;
  }
  devices::Inventory inventory = (fresh ? devices::discover : devices::recall_or_discover)(registry_.path());
  for (const std::string& problem : inventory.problems) say(problem);
  return inventory;
}

void require_owner(const std::string& name, uid_t owner) {
  if (geteuid() != 0 && geteuid() != owner)
    throw flag_error("slice", name,
                     fmt::format("belongs to {}; only its owner or root can change it", user_name(owner)));
}

const LiveSlice& own_slice(const std::vector<LiveSlice>& slices, const std::string& name) {
  const auto slice = std::find_if(slices.begin(), slices.end(),
                                  [&](const LiveSlice& live) { return live.record.name() == trim(name); });
  if (slice == slices.end()) throw flag_error("slice", name, "none has that name; `gpuslice ps` lists them");
  require_owner(name, slice->owner());
  return *slice;
}

void add_devices_of(const std::vector<LiveSlice>& slices, std::vector<Device>& devices) {
  for (const LiveSlice& slice : slices) {
    for (size_t i = 0; i < slice.record.device_count; ++i) {
      if (std::ranges::none_of(devices, [&](const Device& known) { return slice.record.find(known) == i; }))
        devices.push_back(slice.record.devices()[i].device);
    }
  }
}

std::vector<Device> devices_within(const LiveSlice& slice) {
  std::vector<Device> devices;
  for (const SliceDevice& entry : slice.record.devices()) {
    devices.push_back(entry.device);
    devices.back().total = slice.limit(entry.device.uuid).value_or(entry.device.total);
  }
  return devices;
}

}  // namespace gpuslice::cli
