// The monitor thread's side of DevicePacer. It alone charges time: its samples fall at random
// moments, while a launching thread's would always find the queue at the same point of its cycle.
#include <sched.h>

#include <algorithm>

#include "guest/pacing/device_pacer.h"
#include "guest/pacing/thread.h"

namespace gpuslice::guest {
namespace {

constexpr Duration kIdleBeforeDoze = 100ms;
/// A query this slow was waiting for the driver, which was waiting for the device.
constexpr Duration kSlowQuery = 1ms;
constexpr int kQuerySpacing = 300;
constexpr Duration kLongestPeriod = 8ms;
constexpr Duration kDisplacement = 45us;

}  // namespace

void DevicePacer::start() { start_thread<&DevicePacer::monitor>(*this); }

void DevicePacer::monitor() {
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    const bool dozing = dozing_;
    const uint32_t wakes = wakes_;
    // Our queries contend with the program's launches for the driver's lock. Where the samples only
    // feed an estimate, they are spaced so that this costs little.
    const Duration period = plan_.strict()
                                ? plan_.sample_period
                                : std::clamp(query_time_ * kQuerySpacing, plan_.sample_period, kLongestPeriod);
    const Duration timeout = dozing ? kForever : scale(period, std::uniform_real_distribution(0.5, 1.5)(jitter_));
    lock.unlock();
    futex_wait(&wakes_, wakes, timeout);
    lock.lock();
    if (dozing || stopped_) continue;
    sample();
    const Time now = Clock::now();
    replan(now, waiters_ > 0 && now - wanted_at_ < kEntryLifetime);
    if (try_to_doze(now)) table_.write(scheduler_.entry(), false);
  }
}

void DevicePacer::sample() {
  Scheduler::Sample sample;
  const Time began = Clock::now();
  for (Queue* queue : queues_) sample.busy |= sample_queue(*queue, sample);
  const Time now = Clock::now();
  // Short of CPUs, we wake in a launching thread's place, and short kernels end before we can look.
  sample.busy |= began - launched_at_ < kDisplacement && sched_getcpu() == launched_on_cpu_;

  if (sample.busy && brake_ && brake_->shut()) {  // it has work, but not the device
    sample.busy = false;
    sample.launched = true;
  }

  // A longer gap means that the process was stopped, and its work ended long ago.
  const Duration gap = std::min(began - sampled_at_, kEntryLifetime);
  const Duration query = now - began;
  sample.elapsed = gap + query;
  if (sample.launched || was_busy_) query_time_ += (std::min(query, kSlowQuery) - query_time_) / 8;
  if (query > kSlowQuery && was_busy_) {
    sample.busy_for = sample.elapsed;
  } else {
    sample.busy_for = sample.elapsed * ((was_busy_ ? 1 : 0) + (sample.busy ? 1 : 0)) / 2;
  }
  sampled_at_ = now;
  was_busy_ = sample.busy;
  if (sample.busy || sample.launched) worked_at_ = now;

  const Duration used = scheduler_.observe(now, sample);
  if (used == Duration{}) return;
  for (const Level& level : levels_) level.meter(device_).charge(now, used, level.cap(device_));
}

bool DevicePacer::sample_queue(Queue& queue, Scheduler::Sample& sample) {
  const bool touched = queue.touched.load() && queue.touched.exchange(false);
  if (!touched && queue.last_state == Queue::State::kIdle) return false;
  sample.launched |= touched;

  const bool unseen = queue.unseen.exchange(false);
  const Queue::State before = std::exchange(queue.last_state, queue.state());
  const Time now = Clock::now();
  if (queue.last_state == Queue::State::kIdle) {
    if (unseen) queue.backlog.note_disturbed();
    queue.backlog.drain(now, scheduler_.share(), costs_);
    return false;
  }
  if (unseen) queue.unseen = true;
  // A default stream is also busy while other streams are, with nothing of its own in flight.
  if (before != Queue::State::kBusy || plan_.max_in_flight == kForever || (queue.backlog.empty() && !unseen))
    queue.progress_at = now;
  poll(queue, now);
  if (queue.last_state != Queue::State::kBusy) return false;
  sample.backlog = std::max(sample.backlog, queue.backlog.remaining());
  return true;
}

bool DevicePacer::try_to_doze(Time now) {
  if (scheduler_.entry().is(SchedEntry::kBusy | SchedEntry::kActive | SchedEntry::kTurn)) return false;
  // Parked work can start without a launch to tell us.
  const auto parked = [](const Queue* queue) { return queue->last_state == Queue::State::kParked; };
  const bool held = waiters_ > 0 && plan_.max_in_flight == Duration{};
  if ((!held && now - worked_at_ < kIdleBeforeDoze) || std::any_of(queues_.begin(), queues_.end(), parked))
    return false;

  dozing_ = true;
  if (std::any_of(queues_.begin(), queues_.end(), [](const Queue* queue) { return queue->touched.load(); })) {
    dozing_ = false;
    return false;
  }
  // The plan goes stale, so the next launch must ask.
  tracked_ = true;
  lenient_ = false;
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
