#include "base/units.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice {
namespace {

constexpr std::array<std::string_view, 6> kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
constexpr std::array<std::string_view, 3> kPriorities{"low", "normal", "high"};
constexpr size_t kMaxDigits = 20;

struct TimeUnit {
  std::string_view plural;
  Duration length;
};
constexpr std::array<TimeUnit, 4> kTimeUnits{{{"days", 24h}, {"hours", 1h}, {"minutes", 1min}, {"seconds", 1s}}};

/// A positive decimal number, kept exact, and the lower-cased text after it.
struct Quantity {
  __uint128_t digits = 0;
  __uint128_t divisor = 1;
  std::string unit;

  [[nodiscard]] __uint128_t times(uint64_t factor) const { return digits * factor / divisor; }
};

Quantity parse_quantity(std::string_view text, std::string_view example) {
  text = trim(text);
  if (text.starts_with('-')) throw Error("must be more than zero");
  if (text.find(',') != std::string_view::npos) throw Error("has a comma; write decimals with a point");
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const auto points = static_cast<size_t>(std::count(number.begin(), number.end(), '.'));
  if (points > 1 || number.size() == points) throw Error("is not a number; write it like {}", example);
  if (number.size() - points > kMaxDigits) throw Error("has more than {} digits", kMaxDigits);

  Quantity quantity{.unit = lower(trim(text.substr(number.size())))};
  bool decimals = false;
  for (const char c : number) {
    if (c == '.') {
      decimals = true;
      continue;
    }
    quantity.digits = quantity.digits * 10 + static_cast<unsigned>(c - '0');
    if (decimals) quantity.divisor *= 10;
  }
  if (quantity.digits == 0) throw Error("must be more than zero");
  return quantity;
}

uint64_t unit_size(const std::string& unit) {
  if (unit.empty()) throw Error("has no unit; write it like 512MiB or 8G");
  if (unit == "b") return 1;
  const size_t power = std::string_view("kmgtp").find(unit.front());
  const std::string_view rest = std::string_view(unit).substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) {
    throw Error("has an unknown unit; use K, M, G or T, as in 512MiB or 8G");
  }
  return uint64_t{1} << (10 * (power + 1));
}

}  // namespace

Bytes resolve(const MemoryRequest& request, Bytes total) {
  if (const auto* part = std::get_if<Fraction>(&request)) return std::max(part->of(total), Bytes{1});
  return std::get<Bytes>(request);
}

Bytes split_memory(Bytes total, Fraction scaling, uint32_t parts) {
  return {scaling.of({total.count / kMiB}).count / parts * kMiB};
}

Bytes parse_size(std::string_view text) {
  const Quantity quantity = parse_quantity(text, "512MiB or 8G");
  const __uint128_t bytes = quantity.times(unit_size(quantity.unit));
  if (bytes == 0) throw Error("is less than one byte");
  if (bytes > INT64_MAX) throw Error("is more than any device has");
  return {static_cast<uint64_t>(bytes)};
}

Fraction parse_percent(std::string_view text) {
  const Quantity quantity = parse_quantity(text, "25%");
  if (quantity.unit != "%") throw Error("is not a percentage; write it like 25%");
  if (quantity.digits > 100 * quantity.divisor) throw Error("is more than 100%");
  const __uint128_t millionths = quantity.times(Fraction::kOne / 100);
  if (millionths < 100) throw Error("is less than 0.01%");
  return {static_cast<uint32_t>(millionths)};
}

Fraction parse_minimum(std::string_view text) {
  text = trim(text);
  const size_t after_zeros = std::min(text.find_first_not_of("0."), text.size());
  const std::string_view unit = trim(text.substr(after_zeros));
  if (text.starts_with('0') && (unit.empty() || unit == "%")) return {0};
  const Fraction minimum = parse_percent(text);
  if (minimum > kMostMinimums)
    throw Error("is more than {}, which is all that a device's minimums may sum to", to_string(kMostMinimums));
  return minimum;
}

Fraction parse_scaling(std::string_view text) {
  const Quantity quantity = parse_quantity(text, "1.5");
  if (!quantity.unit.empty()) throw Error("is not a plain number; write it like 1.5");
  const __uint128_t millionths = quantity.times(Fraction::kOne);
  if (millionths == 0 || quantity.digits > 1000 * quantity.divisor) {
    throw Error("must be from 0.000001 to 1000");
  }
  return {static_cast<uint32_t>(millionths)};
}

Duration parse_duration(std::string_view text) {
  constexpr Duration kLongest = 3650 * 24h;
  __uint128_t sum = 0;
  text = trim(text);
  do {
    const size_t length = text.find_first_of("0123456789.", text.find_first_not_of("0123456789."));
    const std::string_view part = text.substr(0, length);
    text.remove_prefix(part.size());
    if (part.size() > 1 && part.find_first_not_of('0') == part.size() - 1 && (sum != 0 || !text.empty())) continue;
    const Quantity quantity = parse_quantity(part, "90s, 10m or 1h30m");
    const auto* unit = std::ranges::find_if(kTimeUnits, [&](const TimeUnit& each) {
      return !quantity.unit.empty() && each.plural.starts_with(quantity.unit);
    });
    if (unit == kTimeUnits.end()) throw Error("needs a unit of s, m, h or d, as in 90s, 10m or 1h30m");
    sum += quantity.times(unit->length.count());
    if (sum > static_cast<uint64_t>(kLongest.count())) throw Error("is more than ten years");
  } while (!text.empty());
  return Duration(static_cast<Duration::rep>(sum));
}

std::string to_string(Duration duration) {
  for (size_t i = 0; i + 1 < kTimeUnits.size(); ++i) {
    const TimeUnit& large = kTimeUnits.at(i);
    const TimeUnit& small = kTimeUnits.at(i + 1);
    if (duration < large.length) continue;
    const std::string whole = fmt::format("{}{}", duration / large.length, large.plural.front());
    const int64_t rest = duration % large.length / small.length;
    return rest != 0 ? fmt::format("{}{}{}", whole, rest, small.plural.front()) : whole;
  }
  return fmt::format("{:g}s", static_cast<double>(duration / 100ms) / 10);
}

MemoryRequest parse_memory(std::string_view text) {
  if (lower(trim(text)) == "none") return Bytes{};
  if (trim(text).ends_with('%')) return parse_percent(text);
  return parse_size(text);
}

uint32_t parse_count(std::string_view text, uint32_t most) {
  const Quantity quantity = parse_quantity(text, "2");
  if (!quantity.unit.empty() || quantity.divisor != 1 || quantity.digits > most) {
    throw Error("must be a whole number from 1 to {}", most);
  }
  return static_cast<uint32_t>(quantity.digits);
}

Priority parse_priority(std::string_view text) {
  const auto* found = std::find(kPriorities.begin(), kPriorities.end(), lower(trim(text)));
  if (found == kPriorities.end()) throw Error("must be high, normal or low");
  return static_cast<Priority>(found - kPriorities.begin());
}

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' || c == '_' || c == '-';
}

std::string parse_name(std::string_view text) {
  text = trim(text);
  if (text.empty() || text.size() > kMaxNameLength || !std::all_of(text.begin(), text.end(), is_name_character)) {
    throw Error("must be 1 to {} letters, digits, '.', '_' or '-'", kMaxNameLength);
  }
  return std::string(text);
}

std::string to_string(Bytes bytes) {
  auto value = static_cast<double>(bytes.count);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  std::string number = fmt::format("{:.1f}", value);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return fmt::format("{} {}", number, kUnits.at(unit));
}

std::string to_string(Fraction fraction) { return fmt::format("{:g}%", fraction.percent()); }

std::string_view to_string(Priority priority) { return kPriorities.at(static_cast<size_t>(priority)); }

}  // namespace gpuslice
