#include "container/edits.h"

#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "base/installation.h"
#include "base/text.h"
#include "state/environment.h"
#include "state/ledger.h"
#include "state/shared_table.h"

namespace gpuslice::container {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHookName = "gpuslice-hook";

std::string inside(std::string_view host_path) {
  return fmt::format("{}/{}", kContainerStateDir, base_name(host_path));
}

}  // namespace

void Edits::add_slice(const SliceDir& dir, const std::vector<Device>& devices) {
  mounts.push_back({inside(dir.path()), dir.path(), true});
  mounts.push_back(
      {inside(dir.path()) + "/ledger", fs::exists(dir.private_ledger()) ? dir.private_ledger() : dir.ledger()});
  mounts.push_back({inside("libraries"), dir.path() + "/libraries", true});
  for (const char* list : {"/etc/ld.so.preload", "/etc/ld-nix.so.preload"})
    mounts.push_back({list, dir.path() + "/ld.so.preload", true});
  std::vector<std::string> tables{swap_path(dir.state_dir())};
  for (const Device& device : devices) tables.push_back(turns_path(dir.state_dir(), device));
  for (const std::string& table : tables) {
    open_table_file(table);
    mounts.push_back({inside(table), current_table(table)});
  }
  // These replace the image's own values, so there are no more than needed. With several GPUs, a pod's own
  // CUDA_VISIBLE_DEVICES means something, and a CUDA_DEVICE_ORDER that is not valid hides them all the same.
  for (const Device& device : devices) {
    if ((device.apis & kCuda) != 0) {
      variables["CUDA_DEVICE_ORDER"] = kHidden;
      if (devices.size() == 1) variables["CUDA_VISIBLE_DEVICES"] = kHidden;
    } else if (is_masked(device)) {
      variables["ROCR_VISIBLE_DEVICES"] = kHidden;
    } else if (device.apis == kVulkan) {
      variables["VK_DRIVER_FILES"] = variables["VK_ICD_FILENAMES"] = kHidden;
    } else {
      variables["OCL_ICD_VENDORS"] = variables["OCL_ICD_FILENAMES"] = kHidden;
    }
  }
}

Libraries::Libraries(const std::string& data_dir, const devices::Inventory& inventory) {
  const fs::path guests = installed_guests();
  std::map<std::string, fs::path> files;
  for (const std::string_view name : {kPreloadName, kLayerName, kToolName, kVulkanName, kManifestName, kHookName})
    files.emplace(name, guests / name);
  for (const auto& [stand_in, link, real] : inventory.stand_ins()) {
    if (stand_in != kAmdSmiName) files.insert({{std::string(stand_in), guests / stand_in}, {std::string(link), real}});
  }

  std::string identity = GPUSLICE_VERSION;
  for (const auto& [name, path] : files) {
    names_.insert(name);
    identity += fmt::format(" {} {} {}", fs::canonical(path).filename().string(), fs::file_size(path),
                            fs::last_write_time(path).time_since_epoch().count());
  }
  host_dir_ = fmt::format("{}/libraries.{:016x}", data_dir, stable_hash(identity));
  if (fs::exists(host_dir_)) return;
  const std::string draft = host_dir_ + ".draft";
  fs::remove_all(draft);
  fs::create_directories(data_dir);
  make_guest_directories(draft);
  for (const auto& [name, path] : files) {
    fs::copy_file(path, fs::path(draft) / name);
    fs::permissions(fs::path(draft) / name, static_cast<fs::perms>(0755));
  }
  sync();  // the name must not outlive a power cut without the contents
  fs::rename(draft, host_dir_);
}

std::string Libraries::hook() const { return fmt::format("{}/{}", host_dir_, kHookName); }

void Libraries::link(const SliceDir& dir) const {
  const auto put = [](const std::string& target, const fs::path& link) {
    make_directory(link.parent_path(), 0755);
    if (!fs::is_symlink(link)) fs::create_symlink(target, link);
  };
  // A container that restarts after an upgrade must get the libraries that its links were made for.
  put(host_dir_, dir.path() + "/libraries");
  const fs::path lib = dir.lib();
  make_guest_directories(lib);
  for (const std::string& name : names_) {
    const std::string target = fmt::format("{}/libraries/{}", kContainerStateDir, name);
    if (name == GPUSLICE_REAL_CUDA) {
      put(target, lib / "node" / name);
      put(kCompatDriver, lib / "compat" / name);
    } else if (name != kHookName) {
      put(target, lib / name);
    }
  }
  // The stand-ins are preloaded because nothing can put them on the first process's search path.
  std::string preload;
  for (const std::string_view name : {kPreloadName, kCudaName, kNvmlName}) {
    if (names_.contains(std::string(name))) preload += fmt::format("{}/lib/{}\n", inside(dir.path()), name);
  }
  const std::string path = dir.path() + "/ld.so.preload";
  File list = File::try_open(path.c_str(), O_RDWR);
  if (!list) list = File::create(path, {}, preload.size());
  if (!list.write(std::as_bytes(std::span(preload))) || ftruncate(list.fd(), static_cast<off_t>(preload.size())) != 0)
    throw system_error("write", path);
}

void make_ledger_private(const SliceDir& dir) {
  make_directory(dir.private_dir(), 0700);
  fs::rename(dir.ledger(), dir.private_ledger());
  fs::permissions(dir.private_ledger(), static_cast<fs::perms>(0666));
  Ledger::create(dir.ledger());
}

void LedgerCopy::refresh(const SliceDir& dir) {
  if (!fs::exists(dir.private_ledger())) return;
  if (!copy_) copy_ = File::open(dir.ledger(), O_RDWR);
  Ledger::snapshot(dir.private_ledger()).publish(copy_);
}

}  // namespace gpuslice::container
