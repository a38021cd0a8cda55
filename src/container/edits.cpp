#include "container/edits.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "base/text.h"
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
  mounts.push_back({inside(dir.path()) + "/ledger", dir.ledger()});
  mounts.push_back({inside("libraries"), dir.path() + "/libraries", true});
  mounts.push_back({"/etc/ld.so.preload", dir.path() + "/ld.so.preload", true});
  std::vector<std::string> tables{swap_path(dir.state_dir())};
  for (const Device& device : devices) tables.push_back(turns_path(dir.state_dir(), device));
  for (const std::string& table : tables) {
    open_table_file(table);
    mounts.push_back({inside(table), current_table(table)});
  }
}

Libraries::Libraries(const std::string& data_dir, const devices::Inventory& inventory) {
  const fs::path guests = installed_guests();
  std::map<std::string, fs::path> files;
  for (const std::string_view name : {kPreloadName, kLayerName, kToolName, kHookName})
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
  fs::permissions(dir.ledger(), static_cast<fs::perms>(0666));  // a container may run as any user
  // A container that restarts after an upgrade must get the libraries that its links were made for.
  fs::create_directory_symlink(host_dir_, dir.path() + "/libraries");
  std::string preload;
  for (const std::string& name : names_) {
    if (name != kHookName)
      fs::create_symlink(fmt::format("{}/libraries/{}", kContainerStateDir, name), dir.lib() + "/" + name);
  }
  // The stand-ins are preloaded because nothing can put them on the first process's search path.
  for (const std::string_view name : {kPreloadName, kCudaName, kNvmlName}) {
    if (names_.contains(std::string(name))) preload += fmt::format("{}/lib/{}\n", inside(dir.path()), name);
  }
  File::create(dir.path() + "/ld.so.preload", std::as_bytes(std::span(preload)), preload.size());
}

void write_cdi_spec(const std::string& path, std::string_view kind, const std::string& name, const Edits& edits,
                    const std::string& hook) {
  using Json = nlohmann::json;
  Json changes{{"hooks", Json::array({{{"hookName", "createContainer"}, {"path", hook}}})}};
  for (const auto& [variable, value] : edits.variables) changes["env"].push_back(fmt::format("{}={}", variable, value));
  for (const Edits::Path& mount : edits.mounts) {
    changes["mounts"].push_back({{"hostPath", mount.host},
                                 {"containerPath", mount.container},
                                 {"options", Json::array({"bind", mount.read_only ? "ro" : "rw"})}});
  }
  for (const Edits::Path& node : edits.device_nodes)
    changes["deviceNodes"].push_back({{"path", node.container}, {"hostPath", node.host}});
  const Json spec{{"cdiVersion", "0.5.0"},
                  {"kind", kind},
                  {"devices", Json::array({{{"name", name}, {"containerEdits", changes}}})}};
  const std::string draft = path + ".draft";
  if (!(std::ofstream(draft) << spec << std::flush)) throw system_error("write", draft);
  fs::rename(draft, path);
}

}  // namespace gpuslice::container
