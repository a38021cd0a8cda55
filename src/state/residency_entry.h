#pragma once

#include <array>
#include <span>

#include "base/clock.h"
#include "state/record.h"

namespace gpuslice {

/// Why a process cannot move its memory out.
enum class Obstacle : uint8_t { kNone, kCapture, kWork, kHostMemory, kStopped };

/// What one process tells the others about the device memory that it can move, or that it is waiting for.
struct ResidencyEntry {
  static constexpr size_t kMost = 256;

  enum Flag : uint8_t {
    kWants = 1,    ///< is using its devices, or waiting to
    kTurn = 2,     ///< has a turn, since `since`
    kOverdue = 4,  ///< has waited so long that it goes before every priority
    kFixed = 8,    ///< has waited since `since` to take memory that cannot move
  };

  struct Part {
    Uuid device;
    Bytes resident;
    /// What it needs on the device before it can work.
    Bytes away;
    /// Being allocated at this instant.
    Bytes taking;

    bool operator==(const Part&) const = default;
  };

  /// The outermost slice's ID.
  uint64_t slice = 0;
  Time heartbeat = kLongAgo;
  Time last_active = kLongAgo;
  Time since = kLongAgo;
  double virtual_time = 0;
  uint32_t weight = kDefaultWeight;
  int32_t pid = 0;
  Priority priority = Priority::kNormal;
  uint8_t flags = 0;
  Obstacle obstacle = Obstacle::kNone;
  uint8_t part_count = 0;
  uint32_t unused = 0;
  std::array<char, kMaxNameLength + 1> name{};
  std::array<Part, kMaxDevices> part_array{};

  [[nodiscard]] std::span<const Part> parts() const { return {part_array.data(), part_count}; }
  [[nodiscard]] bool is(Flag flag) const { return (flags & flag) != 0; }
  void set(Flag flag, bool on) { flags = static_cast<uint8_t>(on ? flags | flag : flags & ~flag); }
  [[nodiscard]] Bytes total(Bytes Part::*field) const {
    Bytes sum;
    for (const Part& part : parts()) sum += part.*field;
    return sum;
  }
  [[nodiscard]] Bytes on(const Uuid& device, Bytes Part::*field) const {
    for (const Part& part : parts()) {
      if (part.device == device) return part.*field;
    }
    return {};
  }
  [[nodiscard]] bool whole() const { return total(&Part::away).count == 0; }
};

static_assert(sizeof(ResidencyEntry) == 120 + kMaxDevices * 40);

}  // namespace gpuslice
