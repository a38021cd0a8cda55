#include "sched/masks.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <bit>

namespace gpuslice {
namespace {

RC_GTEST_PROP(Masks, CapsThatFitTogetherGetTheirOwnUnitsAndNoMore, ()) {
  const Device device{.apis = kHsa, .units = *rc::gen::inRange<uint16_t>(2, 305)};
  std::vector<Record> records;
  std::vector<uint32_t> taken((device.units + 31) / 32);
  for (uint32_t left = Fraction::kOne; left > 1 && records.size() < 8;) {
    const Fraction cap{*rc::gen::inRange<uint32_t>(1, left)};
    left -= cap.millionths;
    Record record{.id = records.size() + 1, .device_count = 1, .cap = Setting(cap), .device_array = {{{device}}}};
    place_masks(record, records);
    records.push_back(record);

    const std::vector<uint32_t> mask = unit_mask(device, record.first_pairs[0].get(), cap);
    int units = 0;
    for (size_t i = 0; i < mask.size(); ++i) {
      RC_ASSERT((mask[i] & taken[i]) == 0U);
      taken[i] |= mask[i];
      units += std::popcount(mask[i]);
    }
    RC_ASSERT(units <= device.units * cap.value());
    RC_ASSERT(units > device.units * cap.value() - 3);
    RC_ASSERT((units == 0) == unenforceable(device, cap, {0}, kDefaultWeight, Priority::kNormal).has_value());
  }
}

RC_GTEST_PROP(Masks, GiveEveryDieAsManyUnits, ()) {
  const Device device{.apis = kHsa, .units = 304, .dies = 8};
  const Fraction cap{*rc::gen::inRange<uint32_t>(1, Fraction::kOne)};
  const std::vector<uint32_t> mask = unit_mask(device, *rc::gen::inRange<uint32_t>(0, 152), cap);
  std::array<uint32_t, 8> units{};
  for (uint32_t bit = 0; bit < device.units; ++bit) units.at(bit % 8) += mask[bit / 32] >> (bit % 32) & 1U;
  for (const uint32_t each : units) RC_ASSERT(each == 38 * cap.millionths / Fraction::kOne);
}

}  // namespace
}  // namespace gpuslice
