// Admitting the slice of a command.
#include <algorithm>
#include <functional>
#include <thread>

#include "admission/admission.h"
#include "admission/placement.h"
#include "admission/records.h"
#include "admission/waiting_line.h"
#include "sched/masks.h"

namespace gpuslice::admission {
namespace {

constexpr Duration kWaitPoll = 50ms;

std::string choose_name(const std::optional<std::string>& given, std::string_view command,
                        const std::vector<LiveSlice>& slices) {
  const auto taken = [&](const std::string& name) {
    return std::any_of(slices.begin(), slices.end(),
                       [&](const LiveSlice& slice) { return slice.record.name() == name; });
  };
  if (given) {
    if (taken(*given)) throw flag_error("--name", *given, "a running slice has that name; choose another");
    return *given;
  }
  constexpr size_t kRoomForNumber = 8;
  std::string stem(base_name(command).substr(0, kMaxNameLength - kRoomForNumber));
  std::replace_if(stem.begin(), stem.end(), std::not_fn(is_name_character), '_');
  for (int number = 1;; ++number) {
    std::string name = fmt::format("{}-{}", stem.empty() ? "slice" : stem, number);
    if (!taken(name)) return name;
  }
}

void require_swappable(const Surroundings& surroundings, const Settings& settings) {
  if (surroundings.enclosing) {
    if (surroundings.enclosing->swappable()) return;
    throw Error("--swap: slice {} was started without it, and a slice inside it can only narrow",
                surroundings.enclosing->outermost().name());
  }
  if (!settings.memory) throw Error("--swap: needs --memory, which says how much host memory to reserve");
  if (std::any_of(surroundings.devices.begin(), surroundings.devices.end(), can_swap) && !surroundings.has_nvml) {
    throw Error("--swap: needs the driver's {} to tell what is free on the GPU; install it", kNvmlName);
  }
}

Admitted reserve(const Surroundings& surroundings, const SliceFlags& flags, std::string_view command, SliceKind kind,
                 const std::optional<std::string>& name, const Settings& settings, const Placement& placement) {
  const Registry& registry = surroundings.registry;
  std::optional<PlaceInLine> place;
  for (bool told = false;; told = true) {
    {
      const File lock = registry.lock();
      if (flags.wait && settings.memory && !surroundings.enclosing && !place)
        place.emplace(registry.path(), placement.wanted());
      const std::vector<LiveSlice> slices = registry.list();
      const std::string chosen = choose_name(name, command, slices);
      const std::vector<Record> outermost = registry.outermost_records(slices);
      const Placement::Outcome outcome =
          placement.choose(slices, outermost, place ? place->wanted_ahead() : std::vector<Uuid>{});
      if (!outcome.devices.empty()) {
        registry.sweep();
        Record record = new_record(chosen, kind);
        for (const SliceDevice& entry : outcome.devices) record.device_array[record.device_count++] = entry;
        settings.apply_compute(record);
        record.swappable = flags.swap ? 1 : 0;
        place_masks(record, outermost);
        const SliceDir dir(surroundings.enclosing ? surroundings.enclosing->dir.path() : registry.path(), record.id);
        return {dir, record, create_slice(dir, record)};
      }
      const Flag& asked = outcome.of_time ? settings.flags.min_compute : settings.flags.memory;
      const std::string_view flag = outcome.of_time ? "--min-compute" : "--memory";
      if (!asked) throw Error("{}: {}; ask for less", settings.flags.limits_source, outcome.shortage);
      if (!flags.wait) throw flag_error(flag, *asked, outcome.shortage + "; ask for less, or add --wait");
      if (!told) say(flag_error(flag, *asked, outcome.shortage + "; waiting").what());
    }
    std::this_thread::sleep_for(kWaitPoll);
  }
}

}  // namespace

Admitted admit(const Surroundings& surroundings, const SliceFlags& flags, std::string_view command, SliceKind kind) {
  const Settings settings(flags.settings);
  const std::optional<std::string> name = parse_flag("--name", flags.name, parse_name);
  if (!surroundings.enclosing) {
    settings.require_minimum_within_cap({}, {0});
  } else {
    settings.require_within(*surroundings.enclosing);
    if (surroundings.enclosing->enclosing.size() + 1 == SliceDir::kMaxDepth) {
      throw Error("slices can be nested at most {} deep", SliceDir::kMaxDepth);
    }
  }
  // If a GPU's driver is broken, the CPU is not what was meant.
  const bool has_gpu = !surroundings.devices.empty() && surroundings.devices.front().cpu == 0;
  if (flags.devices.empty() && !has_gpu && surroundings.driver_failed) {
    throw Error("no GPU is usable; mend its driver, or choose another device with --device");
  }
  if (flags.swap) require_swappable(surroundings, settings);
  const Placement placement(surroundings.devices, flags.devices, settings, surroundings.enclosing.has_value(),
                            flags.swap);

  Admitted slice = reserve(surroundings, flags, command, kind, name, settings, placement);
  const Device& first = slice.record.devices().front().device;
  if (flags.devices.empty() && first.cpu != 0 && !surroundings.enclosing) {
    say(fmt::format("no GPU found; using the OpenCL CPU device {}", printable(first.name())));
  }
  return slice;
}

}  // namespace gpuslice::admission
