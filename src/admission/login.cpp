// Admitting the slice of a user's logins. It reserves nothing, so it needs no room.
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "admission/admission.h"
#include "admission/claim.h"
#include "admission/records.h"
#include "base/users.h"
#include "state/reservations.h"

namespace gpuslice::admission {
namespace {

std::string free_name(std::span<const LiveSlice> slices) {
  constexpr size_t kRoomForNumber = 8;
  std::string stem = ("login-" + user_name(geteuid())).substr(0, kMaxNameLength - kRoomForNumber);
  std::ranges::replace_if(stem, std::not_fn(is_name_character), '_');
  std::string name = stem;
  const auto has_it = [&](const LiveSlice& slice) { return slice.record.name() == name; };
  for (int number = 2; std::ranges::any_of(slices, has_it); ++number) name = fmt::format("{}-{}", stem, number);
  return name;
}

Record draft(std::span<const Device> devices) {
  const Policy policy = Policy::of_caller(devices);
  Record record = new_record("", SliceKind::kLogin);
  record.share = policy.share();
  record.quota = policy.max_memory().value_or(Bytes{});
  record.time_limit = policy.bounded(Rule::kMaxTime, "", {});
  record.idle_timeout = policy.bounded(Rule::kIdleTimeout, "", {});
  record.priority.set(policy.usual_priority());
  for (const size_t index : usual_devices(devices)) {
    if (record.device_count == kMaxDevices) break;
    const Device& device = devices[index];
    record.device_array[record.device_count++] = {device, Setting(policy.default_limit(device, 1))};
    if (is_masked(device)) record.idle_timeout = {};  // it would always look idle there
  }
  return record;
}

}  // namespace

bool is_own_login(const LiveSlice& slice) {
  // A claim has no directory, and so seems to be root's.
  return slice.record.kind == SliceKind::kLogin && slice.user() == geteuid() &&
         (slice.owner() == geteuid() || slice.owner() == 0);
}

std::optional<Admitted> admit_login(const Surroundings& surroundings) {
  Record wanted = draft(surroundings.devices);
  const SliceDir dir(surroundings.registry.path(), wanted.id);
  std::vector<Bytes> reserved(wanted.device_count);
  const auto decide = [&](std::span<const LiveSlice> slices, const Record*) -> std::optional<Record> {
    if (std::ranges::any_of(slices, is_own_login)) return std::nullopt;
    for (size_t i = 0; i < reserved.size(); ++i)
      reserved[i] = Reservations::in_force(slices, wanted.devices()[i].device).total();
    set_name(wanted, free_name(slices));
    return wanted;
  };
  std::optional<Admitted> admitted;
  settle(Survey(surroundings.registry.path()), {.decide = decide,
                                                .commit =
                                                    [&](const Record& record) {
                                                      admitted = {dir, record, create_slice(dir, record, reserved)};
                                                    },
                                                .undo = [&] { remove_slice(dir), admitted.reset(); }});
  return admitted;
}

}  // namespace gpuslice::admission
