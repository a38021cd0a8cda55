// Quantities, and how people type them. A parser throws an Error that gives the cause; its caller
// adds the flag and the value.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "base/clock.h"

namespace gpuslice {

struct Bytes {
  uint64_t count = 0;

  auto operator<=>(const Bytes&) const = default;
  constexpr Bytes& operator+=(Bytes other) {
    if (__builtin_add_overflow(count, other.count, &count)) count = UINT64_MAX;
    return *this;
  }
  /// Sums and differences saturate, because operands come from programs and from shared files.
  friend constexpr Bytes operator+(Bytes a, Bytes b) { return a += b; }
  friend constexpr Bytes operator-(Bytes a, Bytes b) { return {a > b ? a.count - b.count : 0}; }
};

constexpr uint64_t kMiB = uint64_t{1} << 20;

/// A part of a whole, in millionths.
struct Fraction {
  static constexpr uint32_t kOne = 1'000'000;
  uint32_t millionths = kOne;

  auto operator<=>(const Fraction&) const = default;
  [[nodiscard]] constexpr bool whole() const { return millionths >= kOne; }
  [[nodiscard]] constexpr double value() const { return static_cast<double>(millionths) / kOne; }
  [[nodiscard]] constexpr double percent() const { return millionths / (kOne / 100.0); }
  [[nodiscard]] constexpr Bytes of(Bytes total) const {
    return {static_cast<uint64_t>(static_cast<__uint128_t>(total.count) * millionths / kOne)};
  }
};

enum class Priority : uint8_t { kLow = 0, kNormal = 1, kHigh = 2 };

constexpr uint32_t kDefaultWeight = 100;
constexpr uint32_t kMaxWeight = 10'000;
/// What a device's minimums may sum to. The rest keeps everyone else going.
constexpr Fraction kMostMinimums{950'000};
constexpr uint32_t kMaxSplit = 1000;
constexpr size_t kMaxNameLength = 63;

/// A size, or a part of each device's memory.
using MemoryRequest = std::variant<Bytes, Fraction>;

Bytes resolve(const MemoryRequest& request, Bytes total);

/// The memory of each of `parts` virtual devices: floor(MiB x scaling / parts) MiB.
Bytes split_memory(Bytes total, Fraction scaling, uint32_t parts);

Bytes parse_size(std::string_view text);
Fraction parse_percent(std::string_view text);
/// A percentage that may be zero.
Fraction parse_minimum(std::string_view text);
Fraction parse_scaling(std::string_view text);
/// As in 90s, 10m, 1.5h, 2d or 1h30m.
Duration parse_duration(std::string_view text);
/// "none" is zero bytes.
MemoryRequest parse_memory(std::string_view text);
uint32_t parse_count(std::string_view text, uint32_t most);
Priority parse_priority(std::string_view text);
std::string parse_name(std::string_view text);

bool is_name_character(char c);

std::string to_string(Bytes bytes);
std::string to_string(Fraction fraction);
/// In its two largest units, as in 1h30m.
std::string to_string(Duration duration);
std::string_view to_string(Priority priority);

}  // namespace gpuslice
