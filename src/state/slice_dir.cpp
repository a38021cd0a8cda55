#include "state/slice_dir.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice {
namespace {

constexpr std::string_view kPrefix = "slice.";
constexpr size_t kIdDigits = 16;
constexpr int kPidBits = 24;  // Linux's PIDs stay below 2^22

}  // namespace

void make_guest_directories(const std::string& path) {
  make_directory(path, 0755);
  for (const std::string_view inner : {dir_name(dir_name(kManifestName)), dir_name(kManifestName)})
    make_directory(fmt::format("{}/{}", path, inner), 0755);
}

SliceDir::SliceDir(const std::string& within, uint64_t id)
    : path_(fmt::format("{}/{}{:016x}", within, kPrefix, id)), id_(id) {
  const auto outer = at(within);
  membership_file_ = outer ? outer->membership_file_ : record();
}

std::optional<SliceDir> SliceDir::at(std::string_view path) {
  const std::optional<uint64_t> id = id_in_name(base_name(path));
  if (!id || base_name(path) == path) return std::nullopt;
  SliceDir dir(std::string(dir_name(path)), *id);
  if (dir.path_ != path) return std::nullopt;
  return dir;
}

std::optional<uint64_t> SliceDir::id_in_name(std::string_view name) {
  uint64_t id = 0;
  const bool named = name.size() == kPrefix.size() + kIdDigits && name.starts_with(kPrefix) &&
                     std::from_chars(name.begin() + kPrefix.size(), name.end(), id, 16).ptr == name.end();
  return named ? std::optional(id) : std::nullopt;
}

std::vector<SliceDir> SliceDir::all_in(const std::string& path) {
  std::vector<SliceDir> dirs;
  if (const auto outer = at(path); outer && outer->lineage().size() >= kMaxDepth) return dirs;
  for (const std::string& name : names_in(path, kPrefix)) {
    if (const auto id = id_in_name(name)) dirs.emplace_back(path, *id);
  }
  return dirs;
}

std::vector<SliceDir> SliceDir::lineage() const {
  std::vector<SliceDir> dirs{*this};
  while (const auto outer = at(dir_name(dirs.back().path_))) dirs.push_back(*outer);
  return dirs;
}

std::string SliceDir::state_dir() const { return std::string(dir_name(dir_name(membership_file_))); }

off_t SliceDir::first_byte() const { return static_cast<off_t>((id_ & UINT32_MAX) << kPidBits); }

File SliceDir::join(File file) const noexcept {
  if (file && !file.lock_byte(first_byte() + getpid(), F_RDLCK)) return {};
  file.sign();
  return file;
}

std::vector<pid_t> SliceDir::members() const {
  std::vector<pid_t> pids;
  const File file = File::try_open(membership_file_.c_str(), O_RDONLY);
  for (const off_t byte : file.locked_bytes(first_byte(), first_byte() + (off_t{1} << kPidBits))) {
    pids.push_back(static_cast<pid_t>(byte - first_byte()));
  }
  return pids;
}

std::set<pid_t> SliceDir::all_members() const {
  const std::vector<pid_t> own = members();
  std::set<pid_t> pids(own.begin(), own.end());
  for (const SliceDir& inner : all_in(path_)) pids.merge(inner.all_members());
  return pids;
}

bool SliceDir::running() const {
  const File file = File::try_open(membership_file_.c_str(), O_RDONLY);
  return file.any_locked(first_byte(), first_byte() + (off_t{1} << kPidBits)) ||
         (file.any_locked(0, INT64_MAX) && std::ranges::any_of(all_in(path_), &SliceDir::running));
}

}  // namespace gpuslice
