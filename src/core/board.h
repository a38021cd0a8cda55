// A device's `turns` file, where processes of every slice and user show each other their seats.
#pragma once

#include <array>
#include <span>
#include <string>

#include "core/device.h"
#include "core/posix.h"
#include "core/seat.h"

namespace gpuslice {

/// Anyone can write to the file, so it is copied and checked, never used in place: a mapping would
/// raise SIGBUS once someone truncated it. Each process rewrites its seat many times a second, which
/// mends any damage.
class Board {
 public:
  static constexpr size_t kMaxSeats = 512;

  /// The file of this format for a device, made if it is missing.
  static File open_file(const std::string& state_dir, const Uuid& device);

  /// A tenant takes a free seat. An observer only reads.
  enum class Role { kTenant, kObserver };
  Board(std::string state_dir, const Uuid& device, Role role = Role::kTenant);

  /// Everyone else's seats, valid until the next call.
  std::span<const Seat> read() noexcept;
  /// Whether the last `read` found our own seat changed.
  [[nodiscard]] bool damaged() const { return damaged_; }
  /// With `ring`, also wakes those who wait.
  void write(const Seat& seat, bool ring) noexcept;
  /// Moves to a new file if this one has been removed.
  void follow_file() noexcept;
  /// For a forked child, which must not keep its parent's seat.
  void close() noexcept { file_ = {}; }

  /// Where to futex_wait for a ring after the last `read`.
  struct Bell {
    const void* word;
    uint32_t value;
  };
  [[nodiscard]] Bell bell() const { return {bell_.as<void>(), image_.bell}; }

 private:
  struct Entry {
    Seat seat;
    uint64_t checksum = 0;
  };
  struct Image {
    uint32_t bell = 0;
    alignas(64) std::array<Entry, kMaxSeats> entries;
  };

  void take_seat();
  bool load(size_t& count) noexcept;

  std::string state_dir_;
  Uuid device_;
  Role role_;
  File file_;
  Mapping bell_;
  size_t own_ = 0;
  uint64_t written_ = 0;
  bool damaged_ = false;
  Image image_;
  std::array<Seat, kMaxSeats> others_;
};

}  // namespace gpuslice
