#include "admission/settings.h"

#include "sched/masks.h"

namespace gpuslice::admission {

Settings::Settings(const SettingFlags& given)
    : flags(given),
      memory(parse_flag("--memory", given.memory, parse_memory)),
      cap(parse_flag("--compute", given.compute, parse_percent)),
      minimum(parse_flag("--min-compute", given.min_compute, parse_minimum)),
      weight(parse_flag("--weight", given.weight, [](std::string_view text) { return parse_count(text, kMaxWeight); })),
      priority(parse_flag("--priority", given.priority, parse_priority)) {}

void Settings::require_minimum_within_cap(Fraction old_cap, Fraction old_minimum) const {
  if (minimum.value_or(old_minimum) <= cap.value_or(old_cap)) return;
  if (minimum) {
    throw flag_error("--min-compute", *flags.min_compute,
                     fmt::format("is above the slice's cap of {}; ask for less, or raise --compute",
                                 to_string(cap.value_or(old_cap))));
  }
  throw flag_error(
      "--compute", flags.compute.value_or(""),
      fmt::format("is below the slice's minimum of {}; ask for more, or lower --min-compute", to_string(old_minimum)));
}

void Settings::require_within(const LiveSlice& outer) const {
  const std::string name = outer.record.name();
  if (cap && *cap > outer.cap()) {
    throw flag_error("--compute", *flags.compute,
                     fmt::format("is more than the {} of slice {}, and a slice inside it can only narrow",
                                 to_string(outer.cap()), name));
  }
  const std::string cause = fmt::format("a slice inside {} shares its turns; change them with `gpuslice set {}`", name,
                                        outer.outermost().name());
  if (minimum && *minimum != outer.minimum()) throw flag_error("--min-compute", *flags.min_compute, cause);
  if (weight && *weight != outer.outermost().weight.get()) throw flag_error("--weight", *flags.weight, cause);
  if (priority && *priority != outer.outermost().priority.get()) throw flag_error("--priority", *flags.priority, cause);
}

void Settings::require_unpaced() const {
  constexpr std::string_view kCause =
      "a concurrent slice takes no turns, since holding launches under MPS makes latency worse; use --sm-share, or a "
      "slice without --concurrent";
  if (!cap.value_or(Fraction{}).whole()) throw flag_error("--compute", *flags.compute, kCause);
  if (minimum.value_or(Fraction{0}).millionths != 0) throw flag_error("--min-compute", *flags.min_compute, kCause);
  if (weight.value_or(kDefaultWeight) != kDefaultWeight) throw flag_error("--weight", *flags.weight, kCause);
  if (priority.value_or(Priority::kNormal) != Priority::kNormal)
    throw flag_error("--priority", *flags.priority, kCause);
}

std::optional<Error> Settings::refusal_by(const Device& device) const {
  const auto problem = unenforceable(device, cap.value_or(Fraction{}), minimum.value_or(Fraction{0}),
                                     weight.value_or(kDefaultWeight), priority.value_or(Priority::kNormal));
  if (!problem) return std::nullopt;
  const std::map<std::string_view, Flag> given{{"compute", flags.compute},
                                               {"min-compute", flags.min_compute},
                                               {"weight", flags.weight},
                                               {"priority", flags.priority}};
  return flag_error(fmt::format("--{}", problem->setting), *given.at(problem->setting), problem->cause);
}

Bytes Settings::limit_on(const Device& device, size_t index, bool inside_slice) const {
  if (flags.limits.contains(index)) return flags.limits.at(index);
  if (!memory) return {};
  const Bytes limit = resolve(*memory, device.total);
  if (limit <= device.total) return limit;
  throw flag_error(
      "--memory", *flags.memory,
      fmt::format("device {} ({}) has {}{}; ask for less", index, printable(device.name()), to_string(device.total),
                  inside_slice ? " in the enclosing slice, and a slice inside it can only narrow" : " in all"));
}

void Settings::apply_compute(Record& record) const {
  if (cap) {
    record.cap.set(*cap);
    for (Setting<Fraction>& on_device : record.device_caps) on_device.set({});
  }
  for (size_t device = 0; minimum && device < record.device_count; ++device)
    record.minimums[device].set(minimum->millionths);
  if (weight) record.weight.set(*weight);
  if (priority) record.priority.set(*priority);
}

}  // namespace gpuslice::admission
