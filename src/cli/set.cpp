// gpuslice set
#include <algorithm>

#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/settings.h"
#include "sched/masks.h"
#include "state/ledger.h"

namespace gpuslice::cli {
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

}  // namespace

void set(const SetOptions& options) {
  const Settings settings(options.settings);
  if (!settings.memory && !settings.cap && !settings.weight && !settings.priority) {
    throw Error("set needs at least one of --memory, --compute, --weight and --priority");
  }
  const CommandContext context;
  const File lock = context.registry().lock();
  const std::vector<LiveSlice> slices = context.registry().list();
  const LiveSlice& slice = own_slice(slices, options.name);
  if (const LiveSlice* outer = enclosing(slices, slice)) settings.require_within(*outer);
  for (const SliceDevice& entry : slice.record.devices()) {
    if (const auto refusal = settings.refusal_by(entry.device)) throw Error(*refusal);
  }
  const std::vector<Bytes> limits = settings.memory ? new_limits(slices, slice, settings) : std::vector<Bytes>{};

  const Ledger ledger = Ledger::open(slice.dir.ledger());
  const Mapping mapping = slice.edit_record();
  Record& record = *mapping.as<Record>();
  for (size_t i = 0; i < limits.size(); ++i) record.device_array[i].limit.set(limits[i]);
  settings.apply_compute(record);
  if (settings.cap && *settings.cap != slice.cap()) {
    place_masks(record, outermost_records(slices));
    for (size_t i = 0; i < slice.record.device_count; ++i) ledger.meter(i).forgive();
  }
}

}  // namespace gpuslice::cli
