// The system calls that shared state rests on: files, mappings, byte locks and futexes.
#pragma once

#include <fcntl.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace gpuslice {

/// Opening, reading, writing and closing are no cancellation points, so a thread cannot be cancelled inside a guest.
class File {
 public:
  File() = default;
  /// Takes over a descriptor, which may be -1.
  explicit File(int fd) : fd_(fd) {}
  File(File&& other) noexcept : fd_(other.release()) {}
  File& operator=(File&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~File();

  /// Opens a regular file, following no link and never blocking: others can write to the state
  /// directory. The result is empty on failure, with errno set.
  static File try_open(const char* path, int flags) noexcept;
  static File try_follow(const char* path, int flags) noexcept;
  /// It may be a directory or a pipe, from which `read` gets nothing.
  static File try_open_any(const char* path, int flags) noexcept;
  static File open(const std::string& path, int flags);
  /// A new file with exactly this mode, whatever the umask. Empty on failure.
  static File try_create(const std::string& path, mode_t mode) noexcept;
  /// A new file that everyone can read, with `contents` and then zeros up to `size`.
  static File create(const std::string& path, std::span<const std::byte> contents, size_t size);

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int fd() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  /// A duplicate, above the numbers that scripts name and that a program is given next.
  [[nodiscard]] File out_of_the_way(bool inherited) const noexcept;
  [[nodiscard]] uid_t owner() const;

  /// How many bytes arrived; none on failure.
  [[nodiscard]] size_t read(std::span<std::byte> into, off_t offset = 0) const noexcept;
  [[nodiscard]] bool write(std::span<const std::byte> bytes, off_t offset = 0) const noexcept;

  /// Touching a hole in a mapping on a full file system raises SIGBUS. On failure, errno says why.
  [[nodiscard]] bool allocate(size_t offset, size_t size) const noexcept;

  // Locks belong to the open file. They end with its last descriptor or mapping, SIGKILL included.
  [[nodiscard]] bool lock_byte(off_t offset, short type) const noexcept;
  /// The bytes in [first, end) that others have locked, in order.
  [[nodiscard]] std::vector<off_t> locked_bytes(off_t first, off_t end) const;
  [[nodiscard]] bool any_locked(off_t first, off_t end) const noexcept;
  /// Has /proc/locks name this process for the file, by the PID that its reader knows. Byte locks have no PID there.
  void sign() const noexcept;

 private:
  int fd_ = -1;
};

/// A shared mapping. It also keeps the file's locks, where a program that closes every descriptor
/// cannot drop them.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const File& file, size_t size, int protection);
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(address_, other.address_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  /// A forked child gets neither the mapping nor its locks, and must not destroy this object.
  void keep_from_children() const;

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(address_);
  }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <class T>
std::span<std::byte> writable_bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// Makes a directory with exactly this mode, unless it exists.
void make_directory(const std::string& path, mode_t mode);

/// The names in a directory that start with `prefix`, less symbolic links. None if it cannot be read.
std::vector<std::string> names_in(const std::string& directory, std::string_view prefix);

/// Sleeps, to within microseconds, until `timeout` or a wake, unless the word differs from `expected`.
/// Returns whether it was woken.
bool futex_wait(const void* word, uint32_t expected, Duration timeout) noexcept;
void futex_wake(const void* word) noexcept;

}  // namespace gpuslice
