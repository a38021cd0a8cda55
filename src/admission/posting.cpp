#include "admission/posting.h"

#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice::admission {

Posting::Posting(const std::string& state_dir, std::string_view prefix, std::span<const std::byte> contents)
    : path_(fmt::format("{}/{}{:016x}", state_dir, prefix, random_id())) {
  write(contents);
}

void Posting::remove() const { unlink(path_.c_str()); }

bool Posting::write(std::span<const std::byte> contents) {
  struct stat status {};
  const bool missing = fstat(file_.fd(), &status) != 0 || status.st_nlink == 0;
  if (missing) {
    make_directory(std::string(dir_name(path_)), 01777);
    file_ = File::try_create(path_, 0644);
    if (!file_ || !file_.lock_byte(0, F_WRLCK)) throw system_error("create", path_);
    file_.sign();
  }
  if (file_.write(contents)) return missing;
  const int cause = errno;
  remove();
  errno = cause;
  throw system_error("write", path_);
}

File open_posting(const std::string& path) {
  File file = File::try_open(path.c_str(), O_RDONLY);
  if (!file || file.any_locked(0, 1)) return file;
  if (std::byte first{}; file.read(writable_bytes_of(first)) != 0 && !file.any_locked(0, 1)) unlink(path.c_str());
  return {};
}

uint64_t random_id() {
  uint64_t id = 0;
  if (getentropy(&id, sizeof id) != 0) throw system_error("choose", "a random ID");
  return id;
}

}  // namespace gpuslice::admission
