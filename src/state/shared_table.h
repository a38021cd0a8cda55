// Files in which processes of every slice and user show each other a row each: a device's `turns`
// file holds SchedEntry rows, its `people` file PersonEntry rows, and the machine's `swap` file holds ResidencyEntry
// rows.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>

#include "base/device.h"
#include "base/kept_file.h"
#include "state/person_entry.h"
#include "state/residency_entry.h"
#include "state/sched_entry.h"

namespace gpuslice {

std::string turns_path(const std::string& state_dir, const Device& device);
std::string people_path(const std::string& state_dir, const Device& device);
std::string swap_path(const std::string& state_dir);

/// A table belongs to whoever made it. If they close it to others, everyone moves on to `path`.1, and so on.
std::string current_table(const std::string& path);
bool is_current_table(int fd, const std::string& path) noexcept;
/// Makes the file, open to everyone, if it is missing. Sets aside room for every row, in case the disk fills.
File open_table_file(const std::string& path);

/// A member takes a free row. An observer only reads.
enum class Role { kMember, kObserver };

/// Where to futex_wait for a wake-up.
struct WakeFutex {
  const void* word;
  uint32_t value;
};

/// Anyone can write to the file, so it is copied and checked, never used in place: a mapping would
/// raise SIGBUS once someone truncated it. Each process rewrites its row many times a second, which
/// mends any damage.
template <class Row>
class SharedTable {
 public:
  /// `open` gives the file, or throws. It is called again if the file is removed or our descriptor is closed.
  using Open = std::function<File(const std::string& path)>;
  explicit SharedTable(std::string path, Role role = Role::kMember, Open open = open_table_file);

  /// Everyone else's rows, valid until the next call.
  std::span<const Row> read() noexcept;
  /// Whether the process that wrote one of those rows still lives.
  [[nodiscard]] bool alive(size_t index) const noexcept;
  /// The same as `read`, less the rows that are `in_doubt` and whose writers have ended. Asking is a system call.
  std::span<const Row> read_living(const std::function<bool(const Row&)>& in_doubt) noexcept;
  void write(const Row& row, bool and_wake) noexcept;
  /// Wakes those who wait.
  void wake_waiters() noexcept;
  /// Moves to a new file if this one has been removed or closed to others.
  void follow_file() noexcept;
  /// Gives up the row, until `take_row`.
  void leave() noexcept;
  void take_row();
  /// For a forked child, which must not keep its parent's row.
  void close() noexcept { file_ = {}; }

  /// For a wake-up after the last `read`.
  [[nodiscard]] WakeFutex wake_futex() const { return {wake_futex_.template as<void>(), image_.wake_futex}; }

 private:
  struct Entry {
    Row row;
    uint64_t checksum = 0;
  };
  struct Image {
    uint32_t wake_futex = 0;
    alignas(64) std::array<Entry, Row::kMost> entries;
  };

  bool mend() noexcept;
  bool load(size_t& count) noexcept;

  std::string path_;
  Role role_;
  Open open_;
  Descriptor file_;
  Mapping wake_futex_;
  size_t own_ = 0;
  Image image_;
  std::array<Row, Row::kMost> others_;
  std::array<uint16_t, Row::kMost> numbers_{};
};

extern template class SharedTable<SchedEntry>;
extern template class SharedTable<PersonEntry>;
extern template class SharedTable<ResidencyEntry>;

}  // namespace gpuslice
