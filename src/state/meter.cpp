#include "state/meter.h"

#include <algorithm>

namespace gpuslice {
namespace {

/// Returns the value that was replaced.
template <class T, class Change>
T update(std::atomic<T>& value, Change change) {
  T old = value.load();
  while (!value.compare_exchange_weak(old, change(old))) {
  }
  return old;
}

}  // namespace

void Meter::charge(Time now, Duration used, Fraction cap) {
  used_ += used.count();
  const auto period = static_cast<uint32_t>(now.time_since_epoch() / kBucket);
  update(buckets_[period % buckets_.size()], [&](uint64_t bucket) {
    return (bucket >> 32 == period ? bucket : uint64_t{period} << 32) + static_cast<uint64_t>((used + 500ns) / 1us);
  });
  if (cap.whole()) return;
  update(paid_until_, [&](Time paid) {
    return std::min(std::max(paid, now - used - kCapMemory) + scale(used, 1 / cap.value()), now + kMaxDebt);
  });
}

Duration Meter::room(Time now, Fraction cap) const {
  if (cap.whole()) return kForever;
  const Duration credit = std::clamp(now - paid_until(), Duration{}, kCapMemory);
  return std::min(scale(credit, cap.value() / (1 - cap.value())), kMaxDebt);
}

void Meter::add_held(Time from, Time to) {
  const Time counted = update(held_until_, [&](Time until) { return std::max(until, to); });
  held_ += std::max(to - std::max(from, counted), Duration{}).count();
}

Duration Meter::used_in(int64_t first_period, int64_t last_period) const {
  Duration used{};
  for (int64_t period = first_period; period <= last_period; ++period) {
    const uint64_t bucket = buckets_[static_cast<size_t>(period) % buckets_.size()].load();
    if (bucket >> 32 == static_cast<uint32_t>(period)) used += static_cast<uint32_t>(bucket) * 1us;
  }
  return used;
}

Duration Meter::uncharged(Time from, Time now) const {
  const int64_t first = std::max(from, now - kWindow).time_since_epoch() / kBucket;
  return std::max(now - Time(first * kBucket) - used_in(first, now.time_since_epoch() / kBucket), Duration{});
}

double Meter::recent_use(Time now, Time started) const {
  const int64_t last = now.time_since_epoch() / kBucket;
  const int64_t first = std::max<int64_t>(0, last - kWindow / kBucket);
  const Duration used = used_in(first, last);
  const Time from = std::clamp(started, Time(first * kBucket), now);
  return std::min(1.0, ratio(used, std::max<Duration>(now - from, 1ms)));
}

}  // namespace gpuslice
