// A slice's files as one of its processes keeps them, from its start, and passes them on. They stay within reach when
// their paths are removed by systemd's RemoveIPC, hidden by a sandbox, or locked away by the state directory's owner.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/kept_file.h"
#include "state/record.h"
#include "state/slice_dir.h"

namespace gpuslice::guest {

class SliceFiles {
 public:
  struct OfLevel {
    std::shared_ptr<const KeptFile> record;
    std::shared_ptr<const KeptFile> ledger;
  };

  /// `trails` is the text of the starter's Handover. A file that cannot be found fails when it is opened.
  SliceFiles(const SliceDir& dir, std::string_view trails);

  /// Innermost first.
  [[nodiscard]] std::span<const OfLevel> levels() const { return levels_; }
  /// A table that the slice's neighbours have too. Throws if there is none to be had.
  [[nodiscard]] File open_table(const std::string& path) const;
  /// A bit for each API of the slice's devices.
  [[nodiscard]] uint32_t apis() const { return apis_; }

  /// The innermost slice's.
  [[nodiscard]] SliceKind kind() const { return kind_; }

  /// What a new program needs to find the files. It uses no heap.
  class Handover {
   public:
    /// With `inherited`, it opens descriptors for the program, which last as long as it does.
    Handover(const SliceFiles& files, bool inherited) noexcept;
    [[nodiscard]] std::string_view text() const { return {text_.data(), size_}; }

   private:
    static constexpr size_t kMostFiles = 2 * SliceDir::kMaxDepth + 2 * kMaxDevices;
    std::array<File, kMostFiles> open_;
    std::array<char, kMostFiles * 48> text_;
    size_t size_ = 0;
  };

 private:
  std::shared_ptr<const KeptFile> keep(std::string path, std::string_view& trails);

  std::vector<OfLevel> levels_;
  /// The records and ledgers, then each device's tables.
  std::vector<std::shared_ptr<const KeptFile>> all_;
  uint32_t apis_ = 0;
  SliceKind kind_ = SliceKind::kCommand;
};

}  // namespace gpuslice::guest
