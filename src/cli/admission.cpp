#include "cli/admission.h"

#include <sys/random.h>

#include <algorithm>
#include <functional>
#include <thread>

#include "cli/placement.h"
#include "cli/waiting_line.h"
#include "sched/masks.h"

namespace gpuslice::cli {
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

Record new_record(const std::string& name, const std::vector<SliceDevice>& devices, const Settings& settings) {
  Record record{.started = Clock::now(), .device_count = static_cast<uint32_t>(devices.size())};
  if (getentropy(&record.id, sizeof record.id) != 0) throw system_error("choose", "an ID for the slice");
  name.copy(record.name_bytes.data(), kMaxNameLength);
  std::copy(devices.begin(), devices.end(), record.device_array.begin());
  settings.apply_compute(record);
  return record;
}

void require_swappable(const CommandContext& context, const Settings& settings, const devices::Inventory& inventory) {
  if (context.slice()) {
    if (context.slice()->swappable()) return;
    throw Error("--swap: slice {} was started without it, and a slice inside it can only narrow",
                context.slice()->outermost().name());
  }
  if (!settings.memory) throw Error("--swap: needs --memory, which says how much host memory to reserve");
  if (std::any_of(inventory.devices.begin(), inventory.devices.end(), can_swap) && inventory.nvml_library.empty()) {
    throw Error("--swap: needs the driver's {} to tell what is free on the GPU; install it", kNvmlName);
  }
}

Admitted reserve(const CommandContext& context, const RunOptions& options, SliceKind kind,
                 const std::optional<std::string>& name, const Settings& settings, const Placement& placement) {
  const Registry& registry = context.registry();
  std::optional<PlaceInLine> place;
  for (bool told = false;; told = true) {
    {
      const File lock = registry.lock();
      if (options.wait && settings.memory && !context.slice() && !place)
        place.emplace(registry.path(), placement.wanted());
      const std::vector<LiveSlice> slices = registry.list();
      const std::string chosen = choose_name(name, options.command.front(), slices);
      const Placement::Outcome outcome = placement.choose(slices, place ? place->wanted_ahead() : std::vector<Uuid>{});
      if (!outcome.devices.empty()) {
        registry.sweep();
        Record record = new_record(chosen, outcome.devices, settings);
        record.swappable = options.swap ? 1 : 0;
        record.kind = kind;
        place_masks(record, outermost_records(slices));
        const SliceDir dir(context.slice() ? context.slice()->dir.path() : registry.path(), record.id);
        return {dir, record, Registry::create(dir, record)};
      }
      if (!settings.memory) throw Error("{}: {}; ask for less", settings.flags.limits_source, outcome.shortage);
      const std::string& asked = *settings.flags.memory;
      if (!options.wait) throw flag_error("--memory", asked, outcome.shortage + "; ask for less, or add --wait");
      if (!told) say(flag_error("--memory", asked, outcome.shortage + "; waiting").what());
    }
    std::this_thread::sleep_for(kWaitPoll);
  }
}

}  // namespace

Admitted admit(const CommandContext& context, const RunOptions& options, SliceKind kind) {
  const Settings settings(options.settings);
  const std::optional<std::string> name = parse_flag("--name", options.name, parse_name);
  if (context.slice()) {
    settings.require_within(*context.slice());
    if (context.slice()->enclosing.size() + 1 == SliceDir::kMaxDepth) {
      throw Error("slices can be nested at most {} deep", SliceDir::kMaxDepth);
    }
  }
  const devices::Inventory inventory = context.inventory(false);
  // If a GPU's driver is broken, the CPU is not what was meant.
  const bool has_gpu = !inventory.devices.empty() && inventory.devices.front().cpu == 0;
  if (options.devices.empty() && !has_gpu && !inventory.problems.empty()) {
    throw Error("no GPU is usable; mend its driver, or choose another device with --device");
  }
  if (options.swap) require_swappable(context, settings, inventory);
  const Placement placement(inventory.devices, options.devices, settings, context.slice().has_value(), options.swap);

  Admitted slice = reserve(context, options, kind, name, settings, placement);
  slice.inventory = inventory;
  const Device& first = slice.record.devices().front().device;
  if (options.devices.empty() && first.cpu != 0 && !context.slice()) {
    say(fmt::format("no GPU found; using the OpenCL CPU device {}", printable(first.name())));
  }
  return slice;
}

}  // namespace gpuslice::cli
