#include "device.h"

#include <algorithm>

namespace gpuslice::sim {
namespace {

// Fitted to an H100: a request that waits for a time slice of L takes L + 310 us longer, in which the other
// context does L - 45 us of work.
constexpr Duration kSwitch = 155us;
constexpr Duration kRestore = 45us;
constexpr Duration kLinger = 280us;
constexpr Duration kCpuQuantum = 200us;

}  // namespace

Device::Device(Driver driver, size_t contexts, Time now)
    : driver_(driver), contexts_(contexts), now_(now), switched_in_at_(now), works_from_(now), slice_ends_at_(now) {
  if (driver != Driver::kNoTimeSlice) return;
  for (Context& context : contexts_) context.time_slice = kCpuQuantum;
}

void Device::submit(size_t context, Duration work) {
  if (context == current_ && dry()) slice_ends_at_ = now_ + contexts_[context].time_slice;
  if (lingering(context)) barriers_end_at_ = now_ + contexts_[context].linger;
  contexts_[context].in_flight += work;
  contexts_[context].linger = {};
  schedule();
}

void Device::linger(size_t context) { contexts_[context].linger = kLinger; }

void Device::set_time_slice(size_t context, Duration length) {
  if (driver_ != Driver::kHonours) return;
  contexts_[context].time_slice = length;
  if (context == current_) slice_ends_at_ = std::min(slice_ends_at_, std::max(now_, switched_in_at_) + length);
}

void Device::discard(size_t context) {
  contexts_[context].in_flight = contexts_[context].linger = {};
  schedule();
}

Time Device::next_change() const {
  if (dry()) return Time::max();
  const Time runs_dry = idle() ? now_ + contexts_[current_].linger : std::max(now_, works_from_) + in_flight(current_);
  return next_pending() ? std::min(runs_dry, slice_ends_at_) : runs_dry;
}

void Device::advance(Time now) {
  Context& context = contexts_[current_];
  const Duration worked = std::clamp(now - std::max(now_, works_from_), Duration{}, context.in_flight);
  if (idle()) context.linger -= std::min(context.linger, now - now_);
  context.in_flight -= worked;
  context.done += worked;
  now_ = now;
  schedule();
}

bool Device::present(size_t context, Duration span) const {
  return context == current_ && now_ >= std::max(switched_in_at_, barriers_end_at_) &&
         (now_ + span < slice_ends_at_ || !next_pending());
}

std::optional<size_t> Device::next_pending() const {
  for (size_t step = 1; step < contexts_.size(); ++step) {
    const size_t context = (current_ + step) % contexts_.size();
    if (in_flight(context) > Duration{}) return context;
  }
  return std::nullopt;
}

void Device::schedule() {
  if (!dry() && now_ < slice_ends_at_) return;
  const auto next = next_pending();
  if (!next) {
    const Duration length = contexts_[current_].time_slice;
    if (!dry()) slice_ends_at_ += ((now_ - slice_ends_at_) / length + 1) * length;
    return;
  }
  const bool costly = driver_ != Driver::kNoTimeSlice;
  contexts_[current_].interrupted = !idle();
  if (idle()) contexts_[current_].linger = {};
  current_ = *next;
  switched_in_at_ = now_ + (costly ? kSwitch : Duration{});
  works_from_ = switched_in_at_ + (costly && contexts_[current_].interrupted ? kRestore : Duration{});
  slice_ends_at_ = switched_in_at_ + contexts_[current_].time_slice;
}

}  // namespace gpuslice::sim
