#include "guest/process/slice_files.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "state/shared_table.h"

namespace gpuslice::guest {
namespace {

KeptFile::Trail parse_trail(std::string_view text) {
  KeptFile::Trail trail;
  const auto read = [&](auto& field) {
    const std::string_view digits = take_item(text, ":");
    std::from_chars(digits.begin(), digits.end(), field);
  };
  read(trail.id.filesystem);
  read(trail.id.inode);
  read(trail.inherited);
  read(trail.keeper);
  read(trail.kept);
  return trail;
}

}  // namespace

SliceFiles::SliceFiles(const SliceDir& dir, std::string_view trails) {
  for (const SliceDir& level : dir.lineage())
    levels_.push_back({keep(level.record(), trails), keep(level.ledger(), trails)});
  // Unchecked, because a program that uses no device must start whatever has become of the record.
  Record record;
  (void)levels_.front().record->try_open(O_RDONLY).read(writable_bytes_of(record));
  kind_ = record.kind;
  const bool shared = record.share != 0;
  for (size_t i = 0; i < std::min<size_t>(record.device_count, kMaxDevices); ++i) {
    keep(turns_path(dir.state_dir(), record.device_array[i].device), trails);
    if (shared) keep(people_path(dir.state_dir(), record.device_array[i].device), trails);
    apis_ |= record.device_array[i].device.apis;
  }
}

std::shared_ptr<const KeptFile> SliceFiles::keep(std::string path, std::string_view& trails) {
  return all_.emplace_back(std::make_shared<KeptFile>(std::move(path), parse_trail(take_item(trails, ","))));
}

File SliceFiles::open_table(const std::string& path) const {
  const auto known = std::ranges::find_if(all_, [&](const auto& file) { return file->path() == path; });
  File kept = known != all_.end() ? (*known)->try_open(O_RDWR) : File();
  if (kept && is_current_table(kept.fd(), path)) return kept;
  try {
    File fresh = open_table_file(path);
    if (FileId::of(fresh.fd()).filesystem == levels_.front().ledger->trail().id.filesystem) return fresh;
    throw Error(
        "{} is not the file that other slices use, so this process cannot share the device with them; "
        "give its sandbox the state directory",
        path);
  } catch (const Error&) {
    if (kept) return kept;
    throw;
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): fmt throws only for a format that has a precision
SliceFiles::Handover::Handover(const SliceFiles& files, bool inherited) noexcept {
  for (size_t i = 0; i < std::min(files.all_.size(), kMostFiles); ++i) {
    const KeptFile& file = *files.all_[i];
    const KeptFile::Trail& trail = file.trail();
    if (inherited) open_[i] = file.try_open(O_PATH).out_of_the_way(true);
    // A forked child has the descriptors too, and may outlive its parent. After exec, they are closed.
    const pid_t keeper = !inherited && FileId::of(trail.kept) == trail.id ? getpid() : trail.keeper;
    const size_t room = text_.size() - size_;
    size_ += std::min(room, fmt::format_to_n(text_.data() + size_, room, "{}:{}:{}:{}:{},", trail.id.filesystem,
                                             trail.id.inode, open_[i].fd(), keeper, trail.kept)
                                .size);
  }
}

}  // namespace gpuslice::guest
