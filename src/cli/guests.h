// The directory from which a slice's programs load the guests.
#pragma once

#include <filesystem>
#include <map>

#include "devices/inventory.h"
#include "state/slice_dir.h"

namespace gpuslice::cli {

/// A copy of the guests that lie beside this program, with links to the real libraries that they stand in for. It is
/// named by what it holds, so upgrading or removing gpuslice changes nothing under a running slice.
class Guests {
 public:
  explicit Guests(const devices::Inventory& inventory);
  /// A slice inside another loads the same libraries as it.
  static Guests of_enclosing_slice();

  /// Where there is no place for a copy, as on a read-only root, the slice's own directory links to the originals.
  /// It may point OCL_ICD_VENDORS at a directory there.
  [[nodiscard]] std::string directory_for(const SliceDir& slice) const;

 private:
  Guests() = default;
  void fill(const std::string& directory, bool copies) const;

  /// By their names in the directory.
  std::map<std::string, std::filesystem::path> own_;
  std::map<std::string, std::filesystem::path> real_;
  std::string loader_;
  /// Empty if there is no copy.
  std::string directory_;
};

}  // namespace gpuslice::cli
