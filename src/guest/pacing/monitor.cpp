// The monitor thread's side of DevicePacer. It alone charges time: its samples fall at random
// moments, while a launching thread's would always find the queue at the same point of its cycle.
#include <sched.h>

#include <algorithm>

#include "guest/nvidia/rm/time_slices.h"
#include "guest/pacing/device_pacer.h"
#include "guest/pacing/thread.h"

namespace gpuslice::guest {
namespace {

/// A query this slow was waiting for the driver, which was waiting for the device.
constexpr Duration kSlowQuery = 1ms;
/// A sample this soon after a launch, on the same CPU, has displaced the launching thread.
constexpr Duration kDisplacement = 45us;

}  // namespace

void DevicePacer::start() { start_thread<&DevicePacer::monitor>(*this); }

void DevicePacer::monitor() {
  Time time_slice_set_at = kLongAgo;
  bool dozed = false;
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    const bool dozing = dozing_;
    const uint32_t wakes = wakes_;
    const Duration timeout =
        dozing ? kForever : scale(sample_period(), std::uniform_real_distribution(0.5, 1.5)(jitter_));
    const Duration time_slice = plan_.time_slice;
    lock.unlock();
    // It takes as long as a hundred launches, so no launching thread does it or waits for it.
    if (Clock::now() - time_slice_set_at >= sched::kTimeSliceInterval && nvidia::set_time_slice(device_, time_slice))
      time_slice_set_at = Clock::now();
    futex_wait(&wakes_, wakes, timeout);
    lock.lock();
    const bool woke = std::exchange(dozed, dozing);
    if (dozing || stopped_) continue;
    // Others may have started just after its launch, and the first sample must divide the time with them.
    if (woke && waiters_ == 0) replan(Clock::now(), false);
    sample();
    const Time now = Clock::now();
    const bool held = plan_.bound.holds();
    replan(now, waiters_ > 0 && now - wanted_at_ < sched::kEntryLifetime);
    // A turn that was taken for a sleeping thread would stand empty, and a probe would find the job light.
    if (held && waiters_ > 0 && scheduler_.entry().is(SchedEntry::kTurn) && !plan_.bound.holds()) table_.wake_waiters();
    if (try_to_doze(now)) table_.write(scheduler_.entry(), false);
  }
}

Duration DevicePacer::sample_period() const {
  if (plan_.exact) return plan_.sample_period;
  return std::clamp(query_time_ * sched::kQuerySpacing, plan_.sample_period, sched::kLongestPeriod);
}

void DevicePacer::sample() {
  sched::Sample sample;
  const Time began = Clock::now();
  Duration queued{};
  for (const Queue* queue : queues_) queued += queue->backlog.longest();
  for (Queue* queue : queues_) sample.busy |= sample_queue(*queue, sample);
  const Time now = Clock::now();
  // Short of CPUs, we wake in a launching thread's place, and short kernels end before we can look.
  sample.busy |= began - launched_at_ < kDisplacement && sched_getcpu() == launched_on_cpu_;

  const auto is_busy = [](const Queue* queue) { return queue->last_state == Queue::State::kBusy; };
  const auto is_blind = [&](const Queue* queue) { return is_busy(queue) && !queue->tells_presence; };
  if (const auto busy = std::ranges::find_if(queues_, is_busy);
      plan_.presence_for && busy != queues_.end() && std::ranges::none_of(queues_, is_blind))
    sample.present = (*busy)->present(*plan_.presence_for, std::ranges::count_if(queues_, is_busy));

  // After a longer gap the process was stopped, or had no CPU. The device went on for as long as it had work.
  const Duration gap = std::min(began - sampled_at_, sched::kEntryLifetime);
  sample.unobserved =
      std::min(began - sampled_at_ - gap, was_busy_ && sample.busy ? std::max(queued, sched::kLooseInFlight) : queued);
  // Siblings that missed the same time must not each pay for it.
  if (sample.unobserved > Duration{})
    sample.unobserved = std::min(sample.unobserved, levels_.back().meter(device_).uncharged(sampled_at_, now));
  const Duration query = now - began;
  sample.elapsed = gap + query;
  if (sample.launched || was_busy_) query_time_ += (std::min(query, kSlowQuery) - query_time_) / 8;
  if ((query > kSlowQuery && was_busy_) || sample.unobserved > Duration{}) {
    sample.busy_for = sample.elapsed;
  } else {
    sample.busy_for = sample.elapsed * ((was_busy_ ? 1 : 0) + (sample.busy ? 1 : 0)) / 2;
  }
  sampled_at_ = now;
  was_busy_ = sample.busy;
  if (sample.busy || sample.launched) {
    worked_at_ = now;
    for (const Level& level : levels_) level.ledger.active_at() = now;
  }

  // Short of CPUs, siblings miss each other's entries. Between them they still cannot have more than all the time.
  const Duration used =
      std::min(scheduler_.observe(now, sample), levels_.back().meter(device_).uncharged(now - Meter::kWindow, now));
  if (used == Duration{}) return;
  for (const Level& level : levels_) level.meter(device_).charge(now, used, level.cap(device_));
}

bool DevicePacer::sample_queue(Queue& queue, sched::Sample& sample) {
  const bool touched = queue.touched.load() && queue.touched.exchange(false);
  if (!touched && queue.last_state == Queue::State::kIdle) return false;
  sample.launched |= touched;

  const bool unseen = queue.unseen.exchange(false);
  const Queue::State before = std::exchange(queue.last_state, queue.state());
  const Time now = Clock::now();
  if (queue.last_state == Queue::State::kIdle) {
    queue.launches_unseen = 0;
    if (unseen) queue.backlog.note_disturbed();
    queue.backlog.drain(now, scheduler_.share(), costs_);
    return false;
  }
  if (unseen) queue.unseen = true;
  // A default stream is also busy while other streams are, with nothing of its own in flight.
  if (before != Queue::State::kBusy || (queue.backlog.empty() && !unseen)) queue.progress_at = now;
  poll(queue, now);
  // Uncounted work has no markers, so it would seem stalled for as long as it lasts.
  if (plan_.counting == Counting::kNone)
    queue.progress_at = now + std::min(sched::kUnseenCost * queue.launches_unseen.load(), sched::kMostPatience);
  if (queue.last_state != Queue::State::kBusy) return false;
  sample.in_flight = std::max(sample.in_flight, queue.backlog.remaining());
  return true;
}

bool DevicePacer::try_to_doze(Time now) {
  if (scheduler_.entry().is(SchedEntry::kBusy | SchedEntry::kActive | SchedEntry::kTurn)) return false;
  // Parked work can start without a launch to tell us.
  const auto parked = [](const Queue* queue) { return queue->last_state == Queue::State::kParked; };
  const bool held = waiters_ > 0 && plan_.bound.holds();
  if ((!held && now - worked_at_ < sched::kIdleBeforeDoze) || std::any_of(queues_.begin(), queues_.end(), parked))
    return false;

  dozing_ = true;
  if (std::any_of(queues_.begin(), queues_.end(), [](const Queue* queue) { return queue->touched.load(); })) {
    dozing_ = false;
    return false;
  }
  counting_ = Counting::kAll;
  return true;
}

void DevicePacer::wake() noexcept {
  if (stopped_) return;
  {
    const std::scoped_lock lock(mutex_);
    if (!dozing_.exchange(false)) return;
    sampled_at_ = worked_at_ = Clock::now();
    was_busy_ = true;
    ++wakes_;
  }
  futex_wake(&wakes_);
}

}  // namespace gpuslice::guest
