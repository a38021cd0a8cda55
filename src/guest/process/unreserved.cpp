#include "guest/process/unreserved.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "state/reservations.h"

namespace gpuslice::guest {
namespace {

/// The directory is read again after this many times as long as that takes: for allocations, since a pod that starts
/// running leaves no mark; and for questions about a size that a reservation lowers.
constexpr int kAllocationSpacing = 300;
constexpr int kQuestionSpacing = 4;
constexpr Bytes kNoBound{UINT64_MAX};

}  // namespace

Unreserved::Unreserved(const SliceDir& dir, Level& level, std::span<const Device> devices)
    : directory_(dir.state_dir() == kContainerStateDir ? std::string(kContainerNeighbours) : dir.state_dir()),
      level_(level),
      devices_(devices) {}

Bytes Unreserved::OnDevice::used(bool with_pending) const {
  Bytes total;
  for (const auto& [ledger, device] : sharers) {
    try {
      // In this order, a charge that moves from pending to used is seen at least once.
      if (with_pending) total += Ledger::snapshot(ledger).pending(device);
      total += Ledger::snapshot(ledger).used(device);
    } catch (const Error&) {
      continue;  // it has ended, or `ps` reports the damage
    }
  }
  return total;
}

Unreserved::View Unreserved::read() const {
  std::vector<LiveSlice> slices = list_slices(directory_).slices;
  const auto is_own = [&](const LiveSlice& slice) { return slice.record.id == level_.record().id; };
  const bool visible = std::erase_if(slices, is_own) != 0;
  Bytes of_quota;
  for (const LiveSlice& slice : slices) {
    if (level_.record().quota.count == 0 || !slice.enclosing.empty() || slice.user() != level_.record().user) continue;
    for (size_t i = 0; i < slice.record.device_count; ++i) of_quota += slice.record.reservation(i);
  }
  View view(devices_.size(), {.of_quota = of_quota});
  for (size_t device = 0; device < view.size(); ++device) {
    std::atomic<uint64_t>& last_seen = level_.ledger.reserved_by_others(level_.index[device]);
    const Bytes reserved = Reservations::in_force(slices, devices_[device]).total();
    if (visible) last_seen = reserved.count;
    view[device].reserved = std::max(reserved, Bytes{last_seen});
    for (const LiveSlice& slice : slices) {
      const auto index = slice.record.find(devices_[device]);
      if (index && slice.enclosing.empty() && slice.record.reservation(*index).count == 0)
        view[device].sharers.emplace_back(slice.ledger(), *index);
    }
  }
  return view;
}

std::shared_ptr<const Unreserved::View> Unreserved::view(Freshness freshness) {
  struct stat status {};
  stat(directory_.c_str(), &status);
  const std::scoped_lock lock(mutex_);
  const Time now = Clock::now();
  const bool lowered =
      view_ && std::ranges::any_of(*view_, [](const OnDevice& on) { return (on.reserved + on.of_quota).count != 0; });
  const int spacing = freshness == Freshness::kAnyEnd && lowered ? kQuestionSpacing : kAllocationSpacing;
  const bool marked = status.st_mtim.tv_sec != changed_at_.tv_sec || status.st_mtim.tv_nsec != changed_at_.tv_nsec;
  if (!view_ || marked || freshness == Freshness::kNow || now - read_at_ > std::min<Duration>(cost_ * spacing, 1s)) {
    view_ = std::make_shared<const View>(read());
    changed_at_ = status.st_mtim;
    read_at_ = Clock::now();
    cost_ = read_at_ - now;
    // Times on files advance with the kernel's tick, so a change within this one would leave no mark.
    timespec tick{};
    clock_gettime(CLOCK_REALTIME_COARSE, &tick);
    if (std::pair(changed_at_.tv_sec, changed_at_.tv_nsec) >= std::pair(tick.tv_sec, tick.tv_nsec)) changed_at_ = {};
  }
  return view_;
}

Bytes Unreserved::total(size_t device) const { return level_.record().devices()[level_.index[device]].device.total; }

Bytes Unreserved::by_neighbours(const OnDevice& on, size_t device, bool with_pending) const {
  return on.reserved.count != 0 ? total(device) - on.reserved - on.used(with_pending) : kNoBound;
}

Bytes Unreserved::by_quota(const OnDevice& on, size_t device, bool with_pending) const {
  if (level_.record().quota.count == 0) return kNoBound;
  Bytes left = level_.record().quota - on.of_quota;
  for (size_t other = 0; other < level_.record().device_count; ++other) {
    if (other == level_.index[device]) continue;
    if (with_pending) left = left - level_.ledger.pending(other);
    left = left - level_.ledger.used(other);
  }
  return left;
}

Bytes Unreserved::most(const OnDevice& on, size_t device, bool with_pending) const {
  return std::min({level_.limit(device).value_or(kNoBound), by_neighbours(on, device, with_pending),
                   by_quota(on, device, with_pending)});
}

bool Unreserved::is_bound(const OnDevice& on, size_t device) const {
  return on.reserved.count != 0 || level_.limit(device) || level_.record().quota.count != 0;
}

std::optional<Bytes> Unreserved::size(size_t device) {
  const std::shared_ptr<const View> seen = view(Freshness::kAnyEnd);
  const OnDevice& on = seen->at(device);
  if (!is_bound(on, device)) return std::nullopt;
  const Bytes quota = level_.record().quota;
  return std::min({level_.limit(device).value_or(kNoBound), total(device) - on.reserved,
                   quota.count != 0 ? quota - on.of_quota : kNoBound});
}

Bytes Unreserved::room(size_t device) {
  return most(view(Freshness::kAnyEnd)->at(device), device, false) - level_.ledger.used(level_.index[device]);
}

std::string Unreserved::tightest_bound(size_t device) {
  const std::shared_ptr<const View> seen = view(Freshness::kAnyStart);
  const OnDevice& on = seen->at(device);
  const Bytes least = most(on, device, false);
  if (level_.limit(device) == least)
    return fmt::format("its limit is {}; `gpuslice run --memory` gives a job a slice of its own", to_string(least));
  if (by_quota(on, device, false) == least) {
    return fmt::format("the user's other jobs leave {} of the policy's max-memory of {}", to_string(least),
                       to_string(level_.record().quota));
  }
  return fmt::format("other slices' reservations leave {} for all that have no limit; reserve its memory with --memory",
                     to_string(total(device) - on.reserved));
}

bool Unreserved::charge(size_t device, Bytes size) {
  const size_t index = level_.index[device];
  const auto attempt = [&](Freshness freshness) {
    const std::shared_ptr<const View> seen = view(freshness);
    const OnDevice& on = seen->at(device);
    if (!is_bound(on, device)) return level_.ledger.charge(index, size, std::nullopt);
    return level_.ledger.charge(index, size, total(device),
                                [&](bool with_pending) { return total(device) - most(on, device, with_pending); });
  };
  return attempt(Freshness::kAnyStart) || attempt(Freshness::kNow);
}

}  // namespace gpuslice::guest
