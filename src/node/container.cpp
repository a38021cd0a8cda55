#include "node/container.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "core/board.h"
#include "core/registry.h"
#include "core/text.h"
#include "node/inside.h"

namespace gpuslice::node {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHookName = "gpuslice-hook";
constexpr std::string_view kMountedList = "/var/run/nvidia-container-devices";

std::string inside(std::string_view host_path) { return fmt::format("{}/{}", kInside, base_name(host_path)); }

void add_nvidia(const Options& options, const Grant& grant, Edits& edits) {
  std::vector<std::string> ids;
  std::set<std::string> nodes{"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"};
  for (const Grant::Part& part : grant.parts) {
    if (!part.card->nvidia()) continue;
    ids.push_back(options.ids_by_index ? part.card->index : part.card->id);
    if (part.card->minor) nodes.insert(fmt::format("nvidia{}", *part.card->minor));
  }
  if (ids.empty()) return;
  edits.variables["NVIDIA_VISIBLE_DEVICES"] =
      options.list_by_mounts ? std::string(kMountedList) : fmt::format("{}", fmt::join(ids, ","));
  for (const std::string& id : ids) {
    if (options.list_by_mounts) edits.mounts.push_back({fmt::format("{}/{}", kMountedList, id), "/dev/null"});
  }
  for (const std::string& node : nodes) {
    const fs::path host = fs::path(options.driver_root) / "dev" / node;
    if (options.pass_device_specs && (fs::exists("/dev/" + node) || fs::exists(host)))
      edits.device_nodes.push_back({"/dev/" + node, host});
  }
}

/// AMD has no container runtime of its own: a container needs only the device files.
void add_amd(const Grant& grant, Edits& edits) {
  std::set<std::string> nodes;
  for (const Grant::Part& part : grant.parts) {
    if (is_masked(part.card->device) && part.card->minor) nodes.insert({"/dev/kfd", part.card->render_node()});
  }
  for (const std::string& node : nodes) edits.device_nodes.push_back({node, node});
}

}  // namespace

Libraries::Libraries(const Options& options, const devices::Inventory& inventory) {
  const fs::path guests = installed_guests();
  std::map<std::string, fs::path> files;
  for (const std::string_view name : {kPreloadName, kLayerName, kToolName, kHookName})
    files.emplace(name, guests / name);
  if (!inventory.cuda_library.empty())
    files.insert({{std::string(kCudaName), guests / kCudaName}, {GPUSLICE_REAL_CUDA, inventory.cuda_library}});
  if (!inventory.nvml_library.empty())
    files.insert({{std::string(kNvmlName), guests / kNvmlName}, {GPUSLICE_REAL_NVML, inventory.nvml_library}});

  std::string identity = GPUSLICE_VERSION;
  for (const auto& [name, path] : files) {
    names_.insert(name);
    identity += fmt::format(" {} {} {}", fs::canonical(path).filename().string(), fs::file_size(path),
                            fs::last_write_time(path).time_since_epoch().count());
  }
  host_dir_ = fmt::format("{}/libraries.{:016x}", options.data_dir, stable_hash(identity));
  if (fs::exists(host_dir_)) return;
  const std::string draft = host_dir_ + ".draft";
  fs::remove_all(draft);
  fs::create_directories(options.data_dir);
  make_directory(draft, 0755);
  for (const auto& [name, path] : files) {
    fs::copy_file(path, fs::path(draft) / name);
    fs::permissions(fs::path(draft) / name, static_cast<fs::perms>(0755));
  }
  sync();  // the name must not outlive a power cut without the contents
  fs::rename(draft, host_dir_);
}

std::string Libraries::hook() const { return fmt::format("{}/{}", host_dir_, kHookName); }

void Libraries::link(const SliceDir& dir) const {
  // A container that restarts after an upgrade must get the libraries that its links were made for.
  fs::create_directory_symlink(host_dir_, dir.path() + "/libraries");
  std::string preload;
  for (const std::string& name : names_) {
    if (name != kHookName) fs::create_symlink(fmt::format("{}/libraries/{}", kInside, name), dir.lib() + "/" + name);
  }
  // The stand-ins are preloaded because nothing can put them on the first process's search path.
  for (const std::string_view name : {kPreloadName, kCudaName, kNvmlName}) {
    if (names_.contains(std::string(name))) preload += fmt::format("{}/lib/{}\n", inside(dir.path()), name);
  }
  File::create(dir.path() + "/ld.so.preload", std::as_bytes(std::span(preload)), preload.size());
}

Edits edits_for(const Options& options, const Grant& grant, const SliceDir* dir) {
  Edits edits;
  add_nvidia(options, grant, edits);
  add_amd(grant, edits);
  if (dir == nullptr) return edits;
  edits.mounts.push_back({inside(dir->path()), dir->path(), true});
  edits.mounts.push_back({inside(dir->path()) + "/ledger", dir->ledger()});
  edits.mounts.push_back({inside("libraries"), dir->path() + "/libraries", true});
  edits.mounts.push_back({"/etc/ld.so.preload", dir->path() + "/ld.so.preload", true});
  std::vector<std::string> boards{swap_path(options.state_dir)};
  for (const Grant::Part& part : grant.parts) boards.push_back(turns_path(options.state_dir, part.card->device.uuid));
  for (const std::string& board : boards) {
    open_board_file(board);
    edits.mounts.push_back({inside(board), board});
  }
  return edits;
}

}  // namespace gpuslice::node
