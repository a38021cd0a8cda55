// Admitting the slice of a command.
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "admission/admission.h"
#include "admission/claim.h"
#include "admission/records.h"
#include "admission/waiting.h"
#include "base/detach.h"

namespace gpuslice::admission {
namespace {

/// So that a quick answer comes before the job's own output.
constexpr Duration kNoticePatience = 2ms;

void require_swappable(const Surroundings& surroundings, const Settings& settings) {
  if (surroundings.enclosing) {
    if (surroundings.enclosing->swappable()) return;
    throw Error("--swap: slice {} was started without it, and a slice inside it can only narrow",
                surroundings.enclosing->outermost().name());
  }
  if (!settings.memory || settings.lifts_limit())
    throw Error("--swap: needs --memory, which says how much host memory to reserve");
  if (std::any_of(surroundings.devices.begin(), surroundings.devices.end(), can_swap) && !surroundings.has_nvml) {
    throw Error("--swap: needs the driver's {} to tell what is free on the GPU; install it", kNvmlName);
  }
}

/// One command's tries.
class Applicant {
 public:
  Applicant(const Surroundings& surroundings, const Settings& settings, const Request& request, Record wanted,
            std::string_view command)
      : surroundings_(surroundings), settings_(settings), request_(request), wanted_(wanted), command_(command) {}

  std::optional<Admitted> attempt(const Gauge& gauge) {
    const std::string& state_dir = surroundings_.registry.path();
    const auto takes_room = [](const Candidate& candidate) { return candidate.limit.count != 0; };
    const bool queues = request_.minimum.millionths != 0 || std::ranges::any_of(request_.candidates, takes_room);
    const std::vector<Waiter> waiters = queues ? read_waiters(state_dir) : std::vector<Waiter>();
    UnreservedUse use(gauge);
    const SliceDir dir(surroundings_.enclosing ? surroundings_.enclosing->dir.path() : state_dir, request_.id);
    choices_ = 0;
    std::optional<Admitted> admitted;
    settle(state_dir,
           {.decide = [&](auto slices, const Record* claimed) { return decide(slices, claimed, waiters, use); },
            .commit =
                [&](const Record& record) {
                  admitted = {dir, record, create_slice(dir, record, reserved_)};
                },
            .undo = [&] { remove_slice(dir), admitted.reset(); },
            .parent = request_.parent});
    if (!admitted && name_taken_) throw flag_error("--name", name_, "a running slice has that name; choose another");
    return admitted;
  }

  /// What the last try lacked, as an error that ends with `advice`.
  [[nodiscard]] Error shortage(std::string_view advice) const {
    const bool of_time = lack_ == Lack::kMinimum || (!settings_.flags.memory && settings_.flags.min_compute);
    const Flag& asked = of_time ? settings_.flags.min_compute : settings_.flags.memory;
    const std::string cause = fmt::format("{}; {}", figures_, advice);
    if (!asked) return Error("{}: {}", settings_.flags.limits_source, cause);
    return flag_error(of_time ? "--min-compute" : "--memory", *asked, cause);
  }

  /// After it was admitted: looks again, with the slice there, at what is in use.
  void reconsider(const Gauge& gauge) {
    UnreservedUse use(gauge);
    for (const Candidate& candidate : request_.candidates)
      use.on(candidate.device, Survey(surroundings_.registry.path()).slices(), nullptr);
    const Survey others(surroundings_.registry.path(), request_.id);
    Room room(others.slices(), 0, use);
    const Outcome outcome = room.place(request_);
    if ((lack_ = outcome.lack) == Lack::kMemoryInUse) figures_ = room.describe(request_, outcome);
  }

  void warn_of_memory_in_use() const {
    if (lack_ == Lack::kMemoryInUse)
      say(shortage("starting, though it may run out; --wait would wait for that memory").what());
  }

  [[nodiscard]] Lack lack() const { return lack_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  void choose_name(std::span<const LiveSlice> slices, std::span<const Waiter> waiters) {
    const auto has = [&](const std::string& name) {
      return std::ranges::any_of(slices,
                                 [&](const LiveSlice& slice) { return slice.record.name_bytes.data() == name; });
    };
    if (!wanted_.name().empty()) {
      name_ = wanted_.name();
      name_taken_ = has(name_);
      return;
    }
    if (!name_.empty() && !has(name_)) return;
    std::unordered_set<std::string> taken;
    for (const LiveSlice& slice : slices) taken.insert(slice.record.name());
    for (const Waiter& waiter : waiters) taken.insert(waiter.name());
    constexpr size_t kRoomForNumber = 8;
    std::string stem(base_name(command_).substr(0, kMaxNameLength - kRoomForNumber));
    std::replace_if(stem.begin(), stem.end(), std::not_fn(is_name_character), '_');
    // In a large burst, all would go on choosing the same number.
    constexpr int kOrderlyChoices = 5;
    constexpr uint64_t kSpread = 10'000;
    uint64_t number = ++choices_ > kOrderlyChoices ? random_id() % kSpread : 0;
    do {
      name_ = fmt::format("{}-{}", stem.empty() ? "slice" : stem, ++number);
    } while (taken.contains(name_));
  }

  std::optional<Record> decide(std::span<const LiveSlice> slices, const Record* claimed,
                               std::span<const Waiter> waiters, UnreservedUse& use) {
    choose_name(slices, waiters);
    Room room = room_after(waiters, request_, slices, use);
    const Outcome outcome = room.place(request_, claimed != nullptr ? &claimed->devices().front().device : nullptr);
    lack_ = outcome.lack;
    if (lack_ != Lack::kNothing) figures_ = room.describe(request_, outcome);
    if (outcome.chosen.empty() || name_taken_) return std::nullopt;

    Record record = wanted_;
    set_name(record, name_);
    reserved_.clear();
    for (const Candidate* chosen : outcome.chosen) {
      record.device_array[record.device_count++] = {chosen->device, Setting(chosen->limit)};
      reserved_.push_back(Reservations::in_force(slices, chosen->device).total());
    }
    settings_.apply_compute(record);
    place_masks(record, slices);
    return record;
  }

  const Surroundings& surroundings_;
  const Settings& settings_;
  const Request& request_;
  /// It has a name only if one was given.
  const Record wanted_;
  const std::string_view command_;

  int choices_ = 0;
  // From the last decision.
  std::string name_;
  bool name_taken_ = false;
  Lack lack_ = Lack::kNothing;
  std::string figures_;
  std::vector<Bytes> reserved_;
};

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

}  // namespace

Admitted admit(const Surroundings& surroundings, const SliceFlags& flags, std::string_view command, SliceKind kind) {
  const Settings settings(flags.settings);
  const std::optional<std::string> name = parse_flag("--name", flags.name, parse_name);
  const std::optional<Duration> timeout = parse_flag("--wait-timeout", flags.wait_timeout, parse_duration);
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
  const Request request = make_request(surroundings.devices, flags, settings, surroundings.enclosing);
  Record wanted = new_record(name.value_or(""), kind);
  wanted.id = request.id;
  wanted.arrived = request.arrived;
  wanted.swappable = flags.swap ? 1 : 0;

  devices::MemoryGauge gauge;
  Applicant applicant(surroundings, settings, request, wanted, command);
  // NVML takes tens of milliseconds to start. Where its answer can only lead to a notice, the job does not wait for it.
  // A namespace's first process would inherit the helper as a child.
  const bool only_for_notice = request.waits == 0 && request.parent == 0 && getpid() != 1 &&
                               (request.takes_all != 0 || request.candidates.size() == 1);
  std::optional<Admitted> at_once =
      applicant.attempt([&](const Device& device) { return only_for_notice ? Bytes{} : gauge(device); });
  if (!at_once && request.waits == 0)
    throw applicant.shortage(flags.settings.limits.empty() ? "ask for less, or add --wait" : "ask for less");
  Admitted slice =
      at_once ? std::move(*at_once) : wait_for_room(applicant, surroundings.registry.path(), request, timeout, gauge);
  const auto is_gauged = [](const Candidate& each) { return each.limit.count != 0 && each.device.cpu == 0; };
  if (only_for_notice && applicant.lack() == Lack::kNothing && std::ranges::any_of(request.candidates, is_gauged)) {
    const auto look = [&] { applicant.reconsider(std::ref(gauge)), applicant.warn_of_memory_in_use(); };
    detach({}, look, kNoticePatience);
  }
  applicant.warn_of_memory_in_use();
  const Device& first = slice.record.devices().front().device;
  if (flags.devices.empty() && first.cpu != 0 && !surroundings.enclosing) {
    say(fmt::format("no GPU found; using the OpenCL CPU device {}", printable(first.name())));
  }
  return slice;
}

}  // namespace gpuslice::admission
