// Changing a slice that is running.
#include <algorithm>

#include "admission/admission.h"
#include "admission/records.h"
#include "admission/settings.h"
#include "sched/masks.h"
#include "state/ledger.h"

namespace gpuslice::admission {
namespace {

const LiveSlice* enclosing(const std::vector<LiveSlice>& slices, const LiveSlice& inner) {
  const auto found = std::find_if(slices.begin(), slices.end(), [&](const LiveSlice& slice) {
    return slice.dir.path() == dir_name(inner.dir.path());
  });
  return found != slices.end() ? &*found : nullptr;
}

/// The new limit on each of the slice's devices. Throws if one does not fit.
std::vector<Bytes> new_limits(const std::vector<LiveSlice>& slices, const LiveSlice& slice, const Settings& settings) {
  const LiveSlice* outer = enclosing(slices, slice);
  std::vector<Bytes> limits;
  Bytes growth;
  for (const SliceDevice& entry : slice.record.devices()) {
    Device device = entry.device;
    if (outer != nullptr) device.total = outer->limit(device.uuid).value_or(device.total);
    const Bytes limit = settings.limit_on(device, limits.size(), outer != nullptr);
    const Bytes most = Reservations(slices, device.uuid, &slice).most(device.total, slice.swappable());
    if (outer == nullptr && limit > std::max(most, entry.limit.get())) {
      throw flag_error("--memory", *settings.flags.memory,
                       fmt::format("the slice's {}, and the slice holds {}; ask for at most {}",
                                   describe_room(device, limits.size(), Reservations(slices, device.uuid), false),
                                   to_string(entry.limit.get()), to_string(std::max(most, entry.limit.get()))));
    }
    growth += limit - entry.limit.get();
    limits.push_back(limit);
  }
  if (outer == nullptr && slice.swappable()) {
    if (const auto shortage = host_shortage(slices, growth))
      throw flag_error("--memory", *settings.flags.memory, *shortage + "; ask for less");
  }
  return limits;
}

/// Throws unless an outermost slice can have the minimum that it would have with these settings.
void require_minimum(std::span<const Record> outermost, const Record& record, const Settings& settings) {
  if (settings.minimum.value_or(Fraction{0}).millionths != 0 && record.extension_size == 0) {
    throw flag_error("--min-compute", *settings.flags.min_compute,
                     "the gpuslice that started this slice has no minimums; restart the slice");
  }
  for (size_t i = 0; i < record.device_count; ++i) {
    settings.require_minimum_within_cap(record.cap_on(i), record.minimum_on(i));
    if (!settings.minimum) continue;
    if (const auto shortage = minimum_shortage(outermost, record.devices()[i].device, *settings.minimum, record.id))
      throw flag_error("--min-compute", *settings.flags.min_compute, *shortage + "; ask for less");
  }
}

}  // namespace

void change(const Registry& registry, const std::vector<LiveSlice>& slices, const LiveSlice& slice,
            const SettingFlags& flags) {
  const Settings settings(flags);
  if (const LiveSlice* outer = enclosing(slices, slice)) settings.require_within(*outer);
  for (const SliceDevice& entry : slice.record.devices()) {
    if (const auto refusal = settings.refusal_by(entry.device)) throw Error(*refusal);
  }
  const std::vector<Record> outermost = registry.outermost_records(slices);
  if (slice.enclosing.empty()) require_minimum(outermost, slice.record, settings);
  const std::vector<Bytes> limits = settings.memory ? new_limits(slices, slice, settings) : std::vector<Bytes>{};

  const Ledger ledger = Ledger::open(slice.dir.ledger());
  const bool paced = !settings.cap.value_or(Fraction{}).whole() ||
                     settings.minimum.value_or(Fraction{0}).millionths != 0 ||
                     settings.weight.value_or(kDefaultWeight) != kDefaultWeight ||
                     settings.priority.value_or(Priority::kNormal) != Priority::kNormal;
  if (paced && ledger.any_unpaced()) {
    throw Error(
        "a program in slice {} has work that cannot be held back, such as Vulkan's or OpenGL's, so compute "
        "settings could not be enforced; end it first",
        slice.record.name());
  }
  const Mapping mapping = edit_record(slice.dir);
  Record& record = *mapping.as<Record>();
  for (size_t i = 0; i < limits.size(); ++i) record.device_array[i].limit.set(limits[i]);
  settings.apply_compute(record);
  if (settings.cap && *settings.cap != slice.cap()) {
    place_masks(record, outermost);
    for (size_t i = 0; i < slice.record.device_count; ++i) ledger.meter(i).forgive();
  }
}

void set_suspended(const LiveSlice& slice, bool suspended) {
  edit_record(slice.dir).as<Record>()->suspended.set(suspended ? 1 : 0);
}

}  // namespace gpuslice::admission
