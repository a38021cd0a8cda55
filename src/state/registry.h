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
  /// It has a process, or a slice inside it has.
  bool running = false;
  /// The slices that enclose it, innermost first.
  std::vector<Record> enclosing;

  /// Of its files.
  [[nodiscard]] uid_t owner() const;
  [[nodiscard]] uid_t user() const { return record.has_user() ? record.user : owner(); }
  /// The ledger itself if this user can reach it, or else its copy.
  [[nodiscard]] std::string ledger() const;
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
  /// The least, of its own and the enclosing slices'; zero for none.
  [[nodiscard]] uint32_t sm_share() const;
};

struct Listing {
  /// In no order: those that are running or standing, and pods' whether they are running or not.
  std::vector<LiveSlice> slices;
  std::vector<SliceDir> ended;
  /// Those that are being made, or have no record that can be opened.
  std::vector<SliceDir> unfinished;
  /// Why a running slice is left out.
  std::vector<std::string> damage;

  /// Reads the slice of this directory, and those inside it.
  void add(SliceDir dir, const std::vector<Record>& enclosing = {});
  /// For that many more slices. Growing would copy every record.
  void make_room(size_t more);
  void append(Listing other);
};

Listing list_slices(const std::string& state_dir);

class Registry {
 public:
  /// Creates the directory, open to every user, if it is missing.
  explicit Registry(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }

  /// The slices that are running or standing, oldest first. One whose record cannot be read is reported and left out.
  [[nodiscard]] std::vector<LiveSlice> list() const;

 private:
  std::string path_;
};

}  // namespace gpuslice
