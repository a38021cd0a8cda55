// gpuslice set
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/settings.h"
#include "cli/site.h"
#include "core/ledger.h"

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
  for (const SliceDevice& entry : slice.record.devices()) {
    Device device = entry.device;
    if (outer != nullptr) device.total = outer->limit(device.uuid).value_or(device.total);
    const Bytes limit = settings.limit_on(device, limits.size(), outer != nullptr);
    const Bytes taken = reserved(slices, device.uuid);
    if (outer == nullptr && limit - entry.limit.get() > device.total - taken) {
      throw flag_error("--memory", *settings.flags.memory,
                       fmt::format("the slice's {}, and the slice holds {}; ask for at most {}",
                                   describe_room(device, limits.size(), taken), to_string(entry.limit.get()),
                                   to_string(device.total - taken + entry.limit.get())));
    }
    limits.push_back(limit);
  }
  return limits;
}

}  // namespace

void set(const SetOptions& options) {
  const Settings settings(options.settings);
  if (!settings.memory && !settings.cap && !settings.weight && !settings.priority) {
    throw Error("set needs at least one of --memory, --compute, --weight and --priority");
  }
  const Site site;
  const File lock = site.registry().lock();
  const std::vector<LiveSlice> slices = site.registry().list();
  const auto slice = std::find_if(slices.begin(), slices.end(),
                                  [&](const LiveSlice& live) { return live.record.name() == trim(options.name); });
  if (slice == slices.end()) throw flag_error("slice", options.name, "none has that name; `gpuslice ps` lists them");
  if (geteuid() != 0 && geteuid() != slice->owner) {
    throw flag_error("slice", options.name,
                     fmt::format("belongs to {}; only its owner or root can change it", user_name(slice->owner)));
  }
  if (const LiveSlice* outer = enclosing(slices, *slice)) settings.require_within(*outer);
  const std::vector<Bytes> limits = settings.memory ? new_limits(slices, *slice, settings) : std::vector<Bytes>{};

  // Guests read these in place, so each change is one store.
  const Ledger ledger = Ledger::open(slice->dir.ledger());
  const Mapping mapping(File::open(slice->dir.record(), O_RDWR), sizeof(Record), PROT_READ | PROT_WRITE);
  Record& record = *mapping.as<Record>();
  for (size_t i = 0; i < limits.size(); ++i) record.device_array[i].limit.set(limits[i]);
  settings.apply_compute(record);
  if (settings.cap && *settings.cap != slice->record.cap.get()) {
    for (size_t i = 0; i < slice->record.device_count; ++i) ledger.meter(i).forgive();
  }
}

}  // namespace gpuslice::cli
