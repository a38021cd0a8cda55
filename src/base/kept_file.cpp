#include "base/kept_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "base/error.h"

namespace gpuslice {
namespace {

/// Through a process's descriptor, which is looked at first: opening some other file could have effects.
File reopen(std::string_view process, int fd, const FileId& id, int flags) noexcept {
  std::array<char, 48> link{};
  char* end = link.data();
  for (const std::string_view part : {std::string_view("/proc/"), process, std::string_view("/fd/")})
    end += part.copy(end, part.size());
  std::to_chars(end, &link.back(), fd);
  struct stat status {};
  if (stat(link.data(), &status) != 0 || FileId{status.st_dev, status.st_ino} != id) return {};
  return File::try_follow(link.data(), flags);
}

}  // namespace

FileId FileId::of(int fd) noexcept {
  struct stat status {};
  return fstat(fd, &status) == 0 ? FileId{status.st_dev, status.st_ino} : FileId{};
}

KeptFile::KeptFile(std::string path, const Trail& trail) : path_(std::move(path)), trail_(trail) {
  const bool inherits = trail.id != FileId{} && FileId::of(trail.inherited) == trail.id;
  const File file = inherits ? File(trail.inherited) : try_open(O_PATH);
  if (!file) return;
  descriptor_ = Descriptor(file);
  trail_ = {.id = FileId::of(file.fd()), .keeper = getpid(), .kept = descriptor_->fd()};
}

File KeptFile::try_open(int flags) const noexcept {
  File file = File::try_open(path_.c_str(), flags);
  if (trail_.id == FileId{} || (file && FileId::of(file.fd()) == trail_.id)) return file;
  const int cause = file ? ESTALE : errno;
  file = reopen("self", trail_.kept, trail_.id, flags);
  // A forked child often closes every descriptor before it starts a program.
  if (!file) file = reopen(fmt::format_int(trail_.keeper).c_str(), trail_.kept, trail_.id, flags);
  errno = cause;
  return file;
}

File KeptFile::open(int flags) const {
  File file = try_open(flags);
  if (!file) throw system_error("open", path_);
  return file;
}

}  // namespace gpuslice
