#include "base/posix.h"

#include <dirent.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <optional>

#include "base/error.h"

namespace gpuslice {
namespace {

struct flock byte_range(short type, off_t first, off_t end) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = end - first, .l_pid = 0};
}

/// Some lock that overlaps [first, end); the kernel chooses which.
std::optional<struct flock> find_lock(int fd, off_t first, off_t end) {
  struct flock lock = byte_range(F_WRLCK, first, end);
  if (first >= end || fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
  return lock;
}

}  // namespace

File::~File() {
  const int saved = errno;
  if (fd_ >= 0) syscall(SYS_close, fd_);
  errno = saved;
}

File File::try_open(const char* path, int flags) noexcept { return try_follow(path, flags | O_NOFOLLOW); }

File File::try_open_any(const char* path, int flags) noexcept {
  return File(static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NONBLOCK)));
}

File File::try_follow(const char* path, int flags) noexcept {
  File file = try_open_any(path, flags);
  struct stat status {};
  if (file && (fstat(file.fd_, &status) != 0 || !S_ISREG(status.st_mode))) {
    errno = EINVAL;
    return {};
  }
  return file;
}

File File::open(const std::string& path, int flags) {
  File file = try_open(path.c_str(), flags);
  if (!file) throw system_error("open", path);
  return file;
}

File File::try_create(const std::string& path, mode_t mode) noexcept {
  File file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file && fchmod(file.fd_, mode) != 0) return {};
  return file;
}

File File::create(const std::string& path, std::span<const std::byte> contents, size_t size) {
  File file = try_create(path, 0644);
  if (!file || !file.write(contents) || !file.allocate(0, size)) throw system_error("create", path);
  return file;
}

bool File::allocate(size_t offset, size_t size) const noexcept {
  return (errno = posix_fallocate(fd_, static_cast<off_t>(offset), static_cast<off_t>(size))) == 0;
}

void File::sign() const noexcept { flock(fd_, LOCK_SH | LOCK_NB); }

File File::out_of_the_way(bool inherited) const noexcept {
  constexpr rlim_t kFloor = 300;
  rlimit most{};
  getrlimit(RLIMIT_NOFILE, &most);
  const auto floor = static_cast<int>(std::clamp<rlim_t>(most.rlim_cur / 2, STDERR_FILENO + 1, kFloor));
  return File(fcntl(fd_, inherited ? F_DUPFD : F_DUPFD_CLOEXEC, floor));
}

uid_t File::owner() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) throw system_error("examine", "a state file");
  return status.st_uid;
}

size_t File::read(std::span<std::byte> into, off_t offset) const noexcept {
  return static_cast<size_t>(std::max<ssize_t>(0, syscall(SYS_pread64, fd_, into.data(), into.size(), offset)));
}

bool File::write(std::span<const std::byte> bytes, off_t offset) const noexcept {
  return syscall(SYS_pwrite64, fd_, bytes.data(), bytes.size(), offset) == static_cast<ssize_t>(bytes.size());
}

bool File::lock_byte(off_t offset, short type) const noexcept {
  struct flock lock = byte_range(type, offset, offset + 1);
  return fcntl(fd_, F_OFD_SETLK, &lock) == 0;
}

bool File::any_locked(off_t first, off_t end) const noexcept { return find_lock(fd_, first, end).has_value(); }

std::vector<off_t> File::locked_bytes(off_t first, off_t end) const {
  std::vector<off_t> found;
  std::vector<std::pair<off_t, off_t>> ranges{{first, end}};
  while (!ranges.empty()) {
    const auto [from, to] = ranges.back();
    ranges.pop_back();
    const auto lock = find_lock(fd_, from, to);
    if (!lock) continue;
    found.push_back(std::max(lock->l_start, from));
    ranges.emplace_back(from, lock->l_start);
    if (lock->l_len != 0) ranges.emplace_back(lock->l_start + lock->l_len, to);
  }
  std::sort(found.begin(), found.end());
  return found;
}

Mapping::Mapping(const File& file, size_t size, int protection)
    : address_(mmap(nullptr, size, protection, MAP_SHARED, file.fd(), 0)), size_(size) {
  if (address_ == MAP_FAILED) throw system_error("map", "a state file");
}

Mapping::~Mapping() {
  if (address_ != nullptr) munmap(address_, size_);
}

void Mapping::keep_from_children() const {
  if (madvise(address_, size_, MADV_DONTFORK) != 0) throw system_error("protect", "a state file");
}

void make_directory(const std::string& path, mode_t mode) {
  if (mkdir(path.c_str(), mode) == 0 ? chmod(path.c_str(), mode) != 0 : errno != EEXIST) {
    throw system_error("create", path);
  }
}

std::vector<std::string> names_in(const std::string& directory, std::string_view prefix) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> open(opendir(directory.c_str()), closedir);
  for (const dirent* entry = nullptr; open && (entry = readdir(open.get())) != nullptr;) {
    if (std::string_view(entry->d_name).starts_with(prefix) && entry->d_type != DT_LNK)
      names.emplace_back(entry->d_name);
  }
  return names;
}

bool futex_wait(const void* word, uint32_t expected, Duration timeout) noexcept {
  // The default slack of 50 us is as long as the shortest waits. The thread may be the program's.
  const int slack = prctl(PR_GET_TIMERSLACK);
  prctl(PR_SET_TIMERSLACK, 1UL);
  const timespec span{.tv_sec = timeout / 1s, .tv_nsec = (timeout % 1s).count()};
  const bool woken = syscall(SYS_futex, word, FUTEX_WAIT, expected, &span, nullptr, 0) == 0;
  if (!woken && errno == EFAULT) nanosleep(&span, nullptr);  // the word's file was truncated
  prctl(PR_SET_TIMERSLACK, static_cast<unsigned long>(slack));
  return woken;
}

void futex_wake(const void* word) noexcept { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0); }

}  // namespace gpuslice
