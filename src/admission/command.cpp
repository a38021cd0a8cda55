// Admitting the slice of a command.
#include <algorithm>
#include <functional>

#include "admission/applicant.h"
#include "admission/records.h"
#include "admission/waiting.h"
#include "base/detach.h"

namespace gpuslice::admission {
namespace {

void require_swappable(const Surroundings& surroundings, const Request& request) {
  if (surroundings.enclosing) {
    if (surroundings.enclosing->swappable()) return;
    throw Error("--swap: slice {} was started without it, and a slice inside it can only narrow",
                surroundings.enclosing->outermost().name());
  }
  if (request.candidates.front().limit.count == 0)
    throw Error("--swap: needs --memory, which says how much host memory to reserve");
  if (std::any_of(surroundings.devices.begin(), surroundings.devices.end(), can_swap) && !surroundings.has_nvml) {
    throw Error("--swap: needs the driver's {} to tell what is free on the GPU; install it", kNvmlName);
  }
}

uint8_t parse_sm_share(std::string_view text) {
  constexpr uint32_t kPercent = Fraction::kOne / 100;
  const Fraction share = parse_percent(text);
  if (share.millionths % kPercent != 0) throw Error("must be a whole number of percent");
  return static_cast<uint8_t>(share.millionths / kPercent);
}

void require_concurrent(const Surroundings& surroundings, const SliceFlags& flags, const Policy& policy) {
  if (surroundings.enclosing && surroundings.enclosing->outermost().concurrent == 0) {
    throw Error("--concurrent: slice {} was started without it, and a slice inside it can only narrow",
                surroundings.enclosing->outermost().name());
  }
  if (flags.swap) throw Error("--swap: a concurrent slice's launches are not held, so its memory cannot be moved");
  if (flags.devices.size() > 1) throw Error("--concurrent: takes one device, since each has its own MPS server");
  policy.require_concurrent_allowed();
}

/// All but its devices, its compute settings and a name of our choice.
Record draft(Record record, const Request& request, const SliceFlags& flags, const Policy& policy) {
  record.id = request.id;
  record.arrived = request.arrived;
  record.swappable = flags.swap ? 1 : 0;
  record.concurrent = flags.concurrent ? 1 : 0;
  record.sm_share = parse_flag("--sm-share", flags.sm_share, parse_sm_share).value_or(0);
  if (record.kind != SliceKind::kCommand) return record;
  record.share = policy.share();
  record.time_limit = policy.bounded(Rule::kMaxTime, "--time", flags.time);
  record.idle_timeout = policy.bounded(Rule::kIdleTimeout, "--idle-timeout", flags.idle_timeout);
  const auto is_hsa = [](const Candidate& candidate) { return is_masked(candidate.device); };
  if (flags.idle_timeout && record.idle_timeout != Duration{} && std::ranges::any_of(request.candidates, is_hsa))
    throw flag_error("--idle-timeout", *flags.idle_timeout, "launches on an HSA device cannot be seen; use --time");
  return record;
}

Admitted wait_for_room(Applicant& applicant, const std::string& state_dir, const Request& request,
                       const std::optional<Duration>& timeout, devices::MemoryGauge& gauge) {
  PlaceInQueue place(state_dir, request, applicant.name(), gauge);
  say(applicant.shortage("waiting").what());
  const Time deadline = timeout ? request.arrived + *timeout : Time::max();
  for (;;) {
    place.wait(deadline);
    std::optional<Admitted> admitted = applicant.attempt(std::ref(gauge));
    if (!admitted && Clock::now() < deadline) continue;
    place.hand_on();
    if (admitted) return std::move(*admitted);
    throw applicant.shortage(fmt::format("gave up waiting after {} (--wait-timeout)", to_string(*timeout)));
  }
}

Settings checked_settings(const Surroundings& surroundings, const SliceFlags& flags, const Policy& policy) {
  if (flags.sm_share && !flags.concurrent) throw flag_error("--sm-share", *flags.sm_share, "needs --concurrent");
  if (flags.concurrent) require_concurrent(surroundings, flags, policy);
  SettingFlags given = flags.settings;
  if (!given.priority && policy.usual_priority() != Priority::kNormal)
    given.priority = to_string(policy.usual_priority());
  Settings settings(given);
  policy.require_allowed(settings);
  if (flags.concurrent || (surroundings.enclosing && surroundings.enclosing->outermost().concurrent != 0))
    settings.require_unpaced();
  if (!surroundings.enclosing) {
    settings.require_minimum_within_cap({}, {0});
  } else {
    settings.require_within(*surroundings.enclosing);
    if (surroundings.enclosing->enclosing.size() + 1 == SliceDir::kMaxDepth)
      throw Error("slices can be nested at most {} deep", SliceDir::kMaxDepth);
  }
  return settings;
}

}  // namespace

Admitted admit(const Surroundings& surroundings, const SliceFlags& flags, std::string_view command, SliceKind kind) {
  // A slice inside another is bound by that one, and a job of Slurm's by Slurm.
  const Policy policy =
      surroundings.enclosing || kind == SliceKind::kSlurm ? Policy() : Policy::of_caller(surroundings.devices);
  const Settings settings = checked_settings(surroundings, flags, policy);
  const std::optional<std::string> name = parse_flag("--name", flags.name, parse_name);
  const std::optional<Duration> timeout = parse_flag("--wait-timeout", flags.wait_timeout, parse_duration);
  // If a GPU's driver is broken, the CPU is not what was meant.
  const bool has_gpu = !surroundings.devices.empty() && surroundings.devices.front().cpu == 0;
  if (flags.devices.empty() && !has_gpu && surroundings.driver_failed) {
    throw Error("no GPU is usable; mend its driver, or choose another device with --device");
  }
  const Request request = make_request(surroundings.devices, flags, settings, policy, surroundings.enclosing);
  if (flags.swap) require_swappable(surroundings, request);
  const Record wanted = draft(new_record(name.value_or(""), kind), request, flags, policy);

  devices::MemoryGauge gauge;
  Applicant applicant(surroundings, settings, policy, request, wanted, command);
  // NVML takes tens of milliseconds to start. Where its answer can only lead to a notice, the job does not wait for it.
  const bool only_for_notice =
      request.waits == 0 && request.parent == 0 && (request.takes_all != 0 || request.candidates.size() == 1);
  std::optional<Admitted> at_once =
      applicant.attempt([&](const Device& device) { return only_for_notice ? Bytes{} : gauge(device); });
  if (!at_once && request.waits == 0)
    throw applicant.shortage(flags.settings.limits.empty() ? "ask for less, or add --wait" : "ask for less");
  Admitted slice =
      at_once ? std::move(*at_once) : wait_for_room(applicant, surroundings.registry.path(), request, timeout, gauge);
  const auto is_gauged = [](const Candidate& each) { return each.limit.count != 0 && each.device.cpu == 0; };
  if (only_for_notice && applicant.lack() == Lack::kNothing && std::ranges::any_of(request.candidates, is_gauged)) {
    const auto look = [&] { applicant.reconsider(std::ref(gauge)), applicant.warn_of_memory_in_use(); };
    detach("gpuslice-gauge", {}, look);
  }
  applicant.warn_of_memory_in_use();
  const Device& first = slice.record.devices().front().device;
  if (flags.devices.empty() && first.cpu != 0 && !surroundings.enclosing) {
    say(fmt::format("no GPU found; using the {} CPU device {}", first.apis == kVulkan ? "Vulkan" : "OpenCL",
                    printable(first.name())));
  }
  return slice;
}

}  // namespace gpuslice::admission
