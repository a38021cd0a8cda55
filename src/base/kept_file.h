// Files that a guest keeps open in a program that knows nothing of them.
#pragma once

#include <sys/types.h>

#include <string>

#include "base/posix.h"

namespace gpuslice {

struct FileId {
  dev_t filesystem = 0;
  ino_t inode = 0;

  bool operator==(const FileId&) const = default;
  /// Zeros if the descriptor is not open.
  static FileId of(int fd) noexcept;
};

/// The program may close it, and reuse its number. Then it is no longer ours to write to, or to close.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(const File& file) : file_(file.out_of_the_way(false)), id_(FileId::of(file_.fd())) {}
  Descriptor(Descriptor&& other) noexcept = default;
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(file_, other.file_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~Descriptor() {
    if (!intact()) file_.release();
  }

  [[nodiscard]] bool intact() const noexcept { return file_ && FileId::of(file_.fd()) == id_; }
  const File* operator->() const { return &file_; }

 private:
  File file_;
  FileId id_;
};

/// A file that can be opened again after its path has been removed, hidden or locked away. Opening uses no heap.
class KeptFile {
 public:
  /// Where a process that starts a program has the file: in a descriptor that the program inherits, and in its own.
  struct Trail {
    FileId id;
    int inherited = -1;
    pid_t keeper = 0;
    int kept = -1;
  };

  /// It is empty if there is no such file. Closes `trail.inherited`.
  KeptFile(std::string path, const Trail& trail);
  explicit KeptFile(std::string path) : KeptFile(std::move(path), {}) {}

  /// A new open file, with locks of its own. Empty on failure, with the path's errno.
  [[nodiscard]] File try_open(int flags) const noexcept;
  [[nodiscard]] File open(int flags) const;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Trail& trail() const { return trail_; }

 private:
  std::string path_;
  Trail trail_;
  Descriptor descriptor_;
};

}  // namespace gpuslice
