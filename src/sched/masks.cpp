#include "sched/masks.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/text.h"

namespace gpuslice {
namespace {

uint32_t pairs_of(const Device& device) { return device.units / 2U; }

/// Bit i of a mask is a unit of die i modulo their number, and every die gets an equal part of each kernel. So a run of
/// bits must give each as many units.
uint32_t pairs_in_step(const Device& device) { return std::lcm(std::clamp(device.dies, 1U, 64U), 2U) / 2; }

uint32_t pairs_under(const Device& device, Fraction cap) {
  const uint32_t most = pairs_of(device) * std::min(cap.millionths, Fraction::kOne) / Fraction::kOne;
  return most - most % pairs_in_step(device);
}

/// How many capped slices have each pair.
std::vector<uint32_t> crowding(const Device& device, const Record& own, std::span<const Record> others) {
  std::vector<uint32_t> users(pairs_of(device));
  for (const Record& other : others) {
    const auto index = other.find(device.uuid);
    if (!index || other.id == own.id || other.cap_on(*index).whole()) continue;
    for (uint32_t i = 0; i < pairs_under(device, other.cap_on(*index)); ++i)
      ++users[(other.first_pairs[*index].get() + i) % users.size()];
  }
  return users;
}

}  // namespace

std::vector<uint32_t> unit_mask(const Device& device, uint32_t first_pair, Fraction cap) {
  std::vector<uint32_t> mask((device.units + 31U) / 32, cap.whole() ? ~0U : 0U);
  for (uint32_t i = 0; i < pairs_under(device, cap); ++i) {
    const uint32_t unit = (first_pair + i) % pairs_of(device) * 2;
    mask[unit / 32] |= 3U << (unit % 32);
  }
  return mask;
}

void place_masks(Record& record, std::span<const Record> others) {
  for (size_t index = 0; index < record.device_count; ++index) {
    const Device& device = record.device_array[index].device;
    const std::vector<uint32_t> users = crowding(device, record, others);
    std::pair<uint32_t, uint32_t> best(UINT32_MAX, 0);
    for (uint32_t first = 0; first < users.size() && first <= UINT8_MAX; ++first) {
      uint32_t overlap = 0;
      for (uint32_t i = 0; i < pairs_under(device, record.cap_on(index)); ++i)
        overlap += users[(first + i) % users.size()];
      best = std::min(best, {overlap, first});
    }
    record.first_pairs[index].set(static_cast<uint8_t>(best.second));
  }
}

std::optional<Unenforceable> unenforceable(const Device& device, Fraction cap, Fraction minimum, uint32_t weight,
                                           Priority priority) {
  if (!is_masked(device)) return std::nullopt;
  const std::string name = printable(device.name());
  const std::string no_turns = fmt::format(
      "{} is an HSA device, whose work cannot be held back to take turns; give each slice a compute cap", name);
  if (minimum.millionths != 0) return Unenforceable{"min-compute", no_turns};
  if (weight != kDefaultWeight) return Unenforceable{"weight", no_turns};
  if (priority != Priority::kNormal) return Unenforceable{"priority", no_turns};
  if (cap.whole() || pairs_under(device, cap) != 0) return std::nullopt;
  return Unenforceable{
      "compute",
      fmt::format("{} is capped in {} of its {} compute units; ask for at least {}%", name,
                  pairs_in_step(device) == 1 ? "pairs" : fmt::format("groups of {}", 2 * pairs_in_step(device)),
                  device.units, std::ceil(1000.0 * pairs_in_step(device) / std::max(1U, pairs_of(device))) / 10)};
}

}  // namespace gpuslice
