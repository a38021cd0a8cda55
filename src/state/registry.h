// The state directory: every user's slices, with no daemon to keep them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/posix.h"
#include "state/record.h"
#include "state/slice_dir.h"

namespace gpuslice {

struct LiveSlice {
  SliceDir dir;
  Record record;
  uid_t owner = 0;
  /// Those of slices inside it too.
  std::vector<pid_t> processes;
  /// The slices that enclose it, innermost first.
  std::vector<Record> enclosing;

  /// The tightest limit on one of its devices, its own or an enclosing slice's.
  [[nodiscard]] std::optional<Bytes> limit(const Uuid& device) const;
  [[nodiscard]] Fraction cap(const Uuid& device) const;
  /// The loosest of those.
  [[nodiscard]] Fraction cap() const;
  [[nodiscard]] Fraction minimum(const Uuid& device) const;
  /// The least of those.
  [[nodiscard]] Fraction minimum() const;
  /// Weight, priority and minimum are the outermost slice's.
  [[nodiscard]] const Record& outermost() const { return enclosing.empty() ? record : enclosing.back(); }
  [[nodiscard]] bool swappable() const { return outermost().swappable != 0; }
  [[nodiscard]] bool suspended() const;
};

/// The processes of a slice and of those inside it.
std::vector<pid_t> all_members(const SliceDir& dir);

/// The directory of the guests that were installed with this program.
std::string installed_guests();

class Registry {
 public:
  /// Creates the directory, open to every user, if it is missing.
  explicit Registry(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }

  /// The slices that have a process or are standing, oldest first. One whose record cannot be read is reported and left
  /// out.
  [[nodiscard]] std::vector<LiveSlice> list() const;

  /// The records of the slices that are inside no other, with those of pods that have no process yet. `slices` is the
  /// result of `list`.
  [[nodiscard]] std::vector<Record> outermost_records(const std::vector<LiveSlice>& slices) const;

  /// Held while deciding on a name or a reservation and writing it down.
  [[nodiscard]] File lock() const;

  /// Removes what this user's ended slices left behind. It needs the lock.
  void sweep() const;

 private:
  std::string path_;
};

}  // namespace gpuslice
