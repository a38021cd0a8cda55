#include "cli/guests.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "base/error.h"
#include "base/installation.h"
#include "base/text.h"
#include "devices/opencl/layer_support.h"

namespace gpuslice::cli {

namespace {

namespace fs = std::filesystem;

/// Has `make` write the file, if it is missing. Nobody sees half of it.
template <class Make>
void put(const std::string& path, Make make) {
  if (fs::exists(fs::symlink_status(path))) return;
  const std::string draft = fmt::format("{}.{}", path, getpid());
  try {
    make(draft);
    fs::rename(draft, path);
  } catch (const std::exception&) {
    unlink(draft.c_str());
    throw;
  }
}

/// The loader that we replace may have found drivers through OCL_ICD_FILENAMES, which older ocl-icd
/// ignores. So it gets a vendors directory that names those as well as the installed ones.
void carry_over_vendors(const std::string& guests, const std::string& loader) {
  const char* named = getenv("OCL_ICD_FILENAMES");
  if (named == nullptr || devices::library_mentions(loader.c_str(), "OCL_ICD_FILENAMES")) return;
  std::map<std::string, std::string> drivers;
  const auto add = [&](std::string_view file) {
    const std::string_view name = base_name(file);
    if (!name.empty()) drivers.emplace(name.substr(0, name.find(".so")), file);
  };
  for (std::string_view list = named; !list.empty();) add(take_item(list, ":"));
  const char* installed = getenv("OCL_ICD_VENDORS");
  std::error_code none;
  for (const auto& entry : fs::directory_iterator(installed != nullptr ? installed : "/etc/OpenCL/vendors", none)) {
    std::string line;
    if (entry.path().extension() == ".icd" && std::getline(std::ifstream(entry.path()), line)) add(trim(line));
  }

  const std::string vendors = fmt::format("{}/vendors.{:016x}", guests, stable_hash(fmt::format("{}", drivers)));
  make_directory(vendors, 0755);
  for (const auto& [name, file] : drivers) {
    put(fmt::format("{}/{}.icd", vendors, name),
        [&file = file](const std::string& draft) { File::create(draft, std::as_bytes(std::span(file)), file.size()); });
  }
  setenv("OCL_ICD_VENDORS", vendors.c_str(), 1);
}

/// Whether nobody but this user and root can change what the path leads to.
bool is_private(const fs::path& path) {
  struct stat root {};
  stat("/", &root);  // in a user namespace, root has another number
  for (fs::path part = path;; part = part.parent_path()) {
    struct stat status {};
    const bool ours = lstat(part.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == root.st_uid);
    const bool shielded =
        (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 || ((status.st_mode & S_ISVTX) != 0 && part != path);
    if (!ours || !shielded) return false;
    if (part == part.root_path()) return true;
  }
}

/// Not under /dev/shm, which sandboxes hide and systemd empties. Other users can read the first, as a job that
/// changes its user needs to.
std::vector<fs::path> places_for_copies() {
  if (const char* given = getenv("GPUSLICE_CACHE_DIR"); given != nullptr && *given != '\0')
    return {fs::absolute(given)};
  std::vector<fs::path> places{fmt::format("/var/tmp/gpuslice-{}", geteuid())};
  if (const char* home = getenv("HOME"); home != nullptr && *home == '/')
    places.push_back(fs::path(home) / ".cache/gpuslice");
  return places;
}

/// Throws unless libraries can be loaded from there, and nobody else can put them there.
fs::path make_place(const fs::path& given) {
  fs::create_directories(given.parent_path());
  make_directory(given, 0755);
  fs::path place = fs::canonical(given);
  struct statvfs mount {};
  if (!is_private(place) || statvfs(place.c_str(), &mount) != 0 || (mount.f_flag & ST_NOEXEC) != 0 ||
      place.string().find_first_of(":; $") != std::string::npos)
    throw Error("cannot load libraries from {}", place.string());
  return place;
}

/// Each program that starts in a slice reads its preloaded guest.
void remove_unused_copies(const fs::path& place) {
  constexpr time_t kUnused = time_t{30} * 24 * 3600;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(place)) {
    struct stat status {};
    if (entry.path().filename().string().starts_with(kGuestsPrefix) &&
        stat((entry.path() / kPreloadName).c_str(), &status) == 0 && time(nullptr) - status.st_atime > kUnused)
      fs::remove_all(entry, ignored);
  }
}

}  // namespace

Guests::Guests(const devices::Inventory& inventory) : loader_(inventory.opencl_loader) {
  const fs::path installed = installed_guests();
  for (const std::string_view name : {kPreloadName, kLayerName, kToolName, kVulkanName, kManifestName})
    own_.emplace(name, installed / name);
  for (const auto& [stand_in, link, real] : inventory.stand_ins()) {
    own_.emplace(stand_in, installed / stand_in);
    real_.emplace(link, real);
  }
  if (!loader_.empty()) real_.emplace(kLoaderName, loader_);

  std::string identity;
  for (const auto& [name, path] : own_) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || access(path.c_str(), R_OK) != 0) {
      throw Error(
          "{}; bin/gpuslice needs lib/gpuslice beside it, which `pip install --target` leaves out: use `--prefix`",
          system_error("use", path.string()).what());
    }
    identity +=
        fmt::format("{} {} {}.{} ", path.string(), status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  for (const auto& [name, path] : real_) identity += path.string();
  for (const fs::path& given : places_for_copies()) {
    try {
      const fs::path place = make_place(given);
      const std::string directory = fmt::format("{}/{}{:016x}", place.string(), kGuestsPrefix, stable_hash(identity));
      if (!fs::exists(directory)) remove_unused_copies(place);
      fill(directory, true);
      directory_ = directory;
      return;
    } catch (const std::runtime_error&) {
      continue;  // full, read-only, noexec or someone else's
    }
  }
}

Guests Guests::of_enclosing_slice() {
  auto* ask = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "gpuslice_lib_dir"));
  if (ask == nullptr) throw Error("an older gpuslice started the slice around this command; restart that slice");
  Guests guests;
  guests.directory_ = ask();
  return guests;
}

void Guests::fill(const std::string& directory, bool copies) const {
  make_guest_directories(directory);
  for (const auto& [name, path] : own_) {
    put(fmt::format("{}/{}", directory, name), [&, &from = path](const std::string& draft) {
      if (!copies) return fs::create_symlink(from, draft);
      fs::copy_file(from, draft);
      fs::permissions(draft, static_cast<fs::perms>(0755));
      fsync(File::open(draft, O_RDONLY).fd());  // the name must not outlive a power cut without the contents
    });
  }
  for (const auto& [name, path] : real_)
    put(fmt::format("{}/{}", directory, name),
        [&to = path](const std::string& draft) { fs::create_symlink(to, draft); });
}

std::string Guests::directory_for(const SliceDir& slice) const {
  std::string directory = directory_;
  if (directory.empty()) {
    if (!is_private(fs::canonical(directory = slice.lib())))
      throw Error("there is no private place that libraries can be loaded from; set GPUSLICE_CACHE_DIR to one");
    fill(directory, false);
  }
  if (!loader_.empty()) carry_over_vendors(directory, loader_);
  return directory;
}

}  // namespace gpuslice::cli
