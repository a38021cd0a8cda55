// The launching threads' side of DevicePacer.
#include "guest/pacing/device_pacer.h"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "guest/trace.h"

namespace gpuslice::guest {
namespace {

/// A slice that has paid its debt rests this much longer and then runs for longer: each restart
/// begins with an empty queue, which wastes device time.
constexpr Duration kExtraRest = 20ms;
constexpr Duration kShortestPause = 30us;
constexpr Duration kUsualPause = 1ms;
/// Waking costs as much as several launches, so a queue that runs far ahead is topped up less often.
constexpr Duration kLongestPause = 2ms;
/// Closer waits cost more of the device's time; further ones delay a higher slice for longer.
constexpr Duration kBrakeSpacing = 125us;
constexpr Duration kExitPatience = 1s;

/// Traces a launch's sleeps, as one wait for as long as their reason is the same.
class Waits {
 public:
  explicit Waits(size_t device) : device_(static_cast<uint8_t>(device)) {}
  Waits(const Waits&) = delete;
  Waits& operator=(const Waits&) = delete;
  ~Waits() { add({}, {}, {}); }

  void add(std::string_view reason, Time from, Time to) {
    if (reason != reason_) {
      TraceRing* ring = gpuslice_trace_1();
      if (ring != nullptr && !reason_.empty())
        ring->push({TraceEvent::kWait, device_, ring->name(reason_), from_, to_ - from_});
      reason_ = reason;
      from_ = from;
    }
    to_ = to;
  }

 private:
  uint8_t device_;
  std::string_view reason_;
  Time from_;
  Time to_;
};

}  // namespace

DevicePacer::DevicePacer(const std::string& state_dir, const Uuid& uuid, std::span<const Level> levels, size_t device)
    : levels_(levels),
      device_(device),
      state_dir_(state_dir),
      uuid_(uuid),
      table_(turns_path(state_dir, uuid)),
      scheduler_(levels.back().record().id, levels.back().meter(device).virtual_time()),
      jitter_(static_cast<uint32_t>(Clock::now().time_since_epoch().count())),
      sampled_at_(Clock::now()) {
  // Others learn that work is coming, and stop queuing far ahead.
  scheduler_.launched(sampled_at_, {});
  replan(sampled_at_, false);
}

void DevicePacer::stop() noexcept {
  if (stopped_.exchange(true)) return;
  // Whoever has the lock may be inside the driver; and exit may have been called from a signal handler.
  std::unique_lock lock(mutex_, std::defer_lock);
  for (const Time deadline = Clock::now() + kExitPatience; !lock.try_lock();) {
    if (Clock::now() > deadline) return;
    std::this_thread::sleep_for(100us);
  }
  table_.write({}, true);
  if (gpuslice_trace_1() == nullptr) return;
  for (Queue* queue : queues_) queue->state();  // which traces the last kernels
}

void DevicePacer::abandon() noexcept {
  stopped_ = true;
  table_.close();
}

bool DevicePacer::attach(Queue& queue) noexcept {
  if (stopped_) return true;
  return guarded(false, [&] {
    const std::scoped_lock lock(mutex_);
    queues_.push_back(&queue);
    queue.last_state = Queue::State::kIdle;
    queue.backlog = {};
    queue.can_brake = true;
    return queue.attached = true;
  });
}

void DevicePacer::detach(Queue& queue) noexcept {
  if (stopped_) return;
  const std::scoped_lock lock(mutex_);
  std::erase(queues_, &queue);
  queue.attached = false;
}

void DevicePacer::admit(Queue& queue) noexcept {
  if (stopped_) return;
  std::unique_lock lock(mutex_);
  const Time arrived = Clock::now();
  if (arrived - planned_at_ < plan_.valid_for && scheduler_.entry().is(SchedEntry::kActive) && has_room(queue))
    return let_through(queue, arrived);

  Waits waits(device_);
  for (Time now = arrived; !stopped_ && queue.attached;) {
    wanted_at_ = now;
    replan(now, true);
    if (plan_.max_in_flight > Duration{} && !has_room(queue)) {
      poll(queue, now);
      // Without a marker, the end of the newest batch could not be seen.
      if (!has_room(queue)) mark_if_due(queue, now, queue.backlog.closed() == 0 ? Duration{} : max_in_flight(queue));
    }
    if (has_room(queue)) return let_through(queue, now);
    if (watchdog_.lets_through(now - arrived, stall(now))) {
      if (watchdog_.exhausted()) {
        stall_notice_.once(
            "running work has not finished for seconds and may be waiting for this program, "
            "so its launches are not held to the slice's share until that work ends");
      }
      return;
    }

    const bool by_policy = plan_.max_in_flight == Duration{};
    // Below a higher priority, work is also held in its queue, and then a thread waits for room there.
    const std::string_view reason = resume_at_               ? "cap"
                                    : scheduler_.outranked() ? "priority"
                                    : by_policy              ? "weight"
                                                             : "";
    const Duration timeout = pause(queue, now, now - arrived);
    const WakeFutex wake_futex = table_.wake_futex();
    ++waiters_;
    lock.unlock();
    futex_wait(wake_futex.word, wake_futex.value, timeout);
    lock.lock();
    --waiters_;
    const Time slept_at = std::exchange(now, Clock::now());
    waits.add(reason, slept_at, now);
    if (by_policy) {
      for (const Level& level : levels_) level.meter(device_).add_held(slept_at, now);
    }
  }
}

void DevicePacer::record(Queue& queue, WorkKey key) noexcept {
  if (stopped_) return;
  {
    const std::scoped_lock lock(mutex_);
    if (stopped_ || !queue.attached) return;
    const Time now = Clock::now();
    if (plan_.max_in_flight == kForever) {
      queue.unseen.store(true, std::memory_order_relaxed);
      scheduler_.launched(now, {});
    } else {
      const Duration cost = queue.backlog.add(now, key, costs_);
      scheduler_.launched(now, cost);
      queue.unbraked += cost;
      mark_if_due(queue, now, max_in_flight(queue));
    }
    launched_at_ = now;
    launched_on_cpu_ = sched_getcpu();
  }
  touch(queue);
}

void DevicePacer::replan(Time now, bool wants) {
  const Record& outermost = levels_.back().record();
  const std::span<const SchedEntry> others = table_.read();
  plan_ = scheduler_.decide(now, others,
                            {.weight = outermost.weight.get(),
                             .priority = outermost.priority.get(),
                             .wants = wants,
                             .cap_room = cap_room(now),
                             .over_cap = over_cap(now),
                             .table_damaged = table_.damaged()});
  planned_at_ = now;
  const bool tracked = plan_.tracked || dozing_;
  if (tracked != tracked_) tracked_ = tracked;
  const bool lenient = plan_.lenient && !dozing_;
  if (lenient != lenient_) lenient_ = lenient;

  // A rival's budget rests on our virtual time, so that is kept fresh while we use the device.
  const SchedEntry& entry = scheduler_.entry();
  const Duration interval = plan_.strict() && entry.is(SchedEntry::kBusy) ? 2ms : kHeartbeat / 2;
  if (entry.flags == published_.flags && now - published_.heartbeat < interval) return;
  if (now - table_checked_at_ > 1s && waiters_ == 0) {  // a waiter sleeps on the old file's mapping
    table_checked_at_ = now;
    table_.follow_file();
  }
  table_.write(entry, plan_.tracked && scheduler_.concerns_others(published_));
  published_ = entry;
  if (plan_.strict()) {
    for (const Level& level : levels_) level.meter(device_).note_tracked(now);
  }
}

Duration DevicePacer::cap_room(Time now) const {
  Duration least = kForever;
  for (const Level& level : levels_) least = std::min(least, level.meter(device_).room(now, level.cap(device_)));
  return least;
}

bool DevicePacer::over_cap(Time now) {
  Time paid = kLongAgo;
  for (const Level& level : levels_) {
    if (!level.cap(device_).whole()) paid = std::max(paid, level.meter(device_).paid_until());
  }
  // The rest is not extended while the slice is in credit: a sibling's use could put it off for good.
  if (paid > now) {
    resume_at_ = paid + kExtraRest;
  } else if (resume_at_ && now >= std::min(*resume_at_, paid + kExtraRest)) {
    resume_at_.reset();
  }
  return resume_at_.has_value();
}

void DevicePacer::poll(Queue& queue, Time now) {
  Backlog& backlog = queue.backlog;
  size_t finished = 0;
  while (finished < backlog.closed() && queue.passed(backlog.slot(finished))) ++finished;
  const bool braked = brake_ && (brake_->shut() || brake_->last_shut() > queue.polled_at);
  queue.polled_at = now;
  if (braked || scheduler_.outranked() || queue.last_state == Queue::State::kParked || queue.unseen)
    backlog.note_disturbed();
  backlog.advance(now, finished, queue.last_state == Queue::State::kParked ? 0 : scheduler_.share(), costs_);
  if (finished != 0) queue.progress_at = now;
}

void DevicePacer::mark_if_due(Queue& queue, Time now, Duration max_in_flight) {
  Backlog& backlog = queue.backlog;
  if (uncounted(queue) && queue.unseen.exchange(false)) backlog.add_unseen(now);
  if (backlog.should_close(max_in_flight) && queue.mark(backlog.open_slot())) backlog.close();
}

void DevicePacer::let_through(Queue& queue, Time now) {
  queue.touched = true;  // so that a sample before the launch does not see a pause
  if (max_in_flight(queue) == plan_.max_in_flight || queue.unbraked < kBrakeSpacing) return;
  queue.unbraked = {};
  queue.can_brake = guarded(false, [&] {
    if (!brake_) brake_.emplace(state_dir_, uuid_, levels_.back().record());
    brake_->arm(now);
    return queue.wait_for(brake_->word());
  });
}

Duration DevicePacer::max_in_flight(const Queue& queue) const {
  return queue.can_brake ? std::max(plan_.max_in_flight, plan_.braked_max_in_flight) : plan_.max_in_flight;
}

bool DevicePacer::uncounted(const Queue& queue) const {
  return !plan_.lenient && queue.unseen.load(std::memory_order_relaxed);
}

bool DevicePacer::has_room(const Queue& queue) const {
  if (plan_.max_in_flight == Duration{}) return false;
  if (plan_.max_in_flight == kForever || queue.last_state == Queue::State::kParked) return true;
  if (uncounted(queue)) return false;
  const Duration remaining = queue.backlog.remaining();
  return remaining < max_in_flight(queue) && (remaining < Scheduler::kInFlight || !queue.backlog.guessing());
}

Duration DevicePacer::stall(Time now) const {
  Duration longest{};
  for (const Queue* queue : queues_) {
    if (queue->last_state == Queue::State::kBusy) longest = std::max(longest, now - queue->progress_at);
  }
  return longest;
}

Duration DevicePacer::pause(const Queue& queue, Time now, Duration held) const {
  if (resume_at_) return std::clamp(*resume_at_ - now, kShortestPause, kHeartbeat);
  if (plan_.max_in_flight == Duration{}) return plan_.retry_after;
  if (queue.backlog.guessing()) return std::min(kUsualPause, 2 * kShortestPause + held / 2);
  const Duration longest = std::clamp(max_in_flight(queue) / 3, kUsualPause, kLongestPause);
  return std::clamp(queue.backlog.remaining() - max_in_flight(queue) / 2, kShortestPause, longest);
}

}  // namespace gpuslice::guest
