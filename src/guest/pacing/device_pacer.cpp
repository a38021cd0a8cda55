// The launching threads' side of DevicePacer.
#include "guest/pacing/device_pacer.h"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "guest/nvidia/rm/time_slices.h"
#include "guest/process/signals.h"
#include "guest/trace.h"
#include "sched/people.h"

namespace gpuslice::guest {
namespace {

constexpr Duration kExitPatience = 1s;
/// By then the program has had the chance to act on it.
constexpr Duration kSignalLifetime = 1s;
/// So a program that is signalled all the time overruns by a fortieth at most.
constexpr Duration kGrace = 250ms;
constexpr Duration kGraceInterval = 10s;
/// Each look reads every entry. So many processes that rest under a cap look less often, or they would fill a core.
constexpr Duration kRestForEach = 1ms;

uint64_t scheduled_as(const Record& record) {
  return record.concurrent != 0 ? SchedEntry::kConcurrent | record.user : record.id;
}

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

DevicePacer::DevicePacer(const SlicePaths& slice, const Device& hardware, std::span<const Level> levels, size_t device)
    : levels_(levels),
      device_(device),
      table_(turns_path(slice.dir.state_dir(), hardware), Role::kMember,
             [&slice](const std::string& path) { return slice.files.open_table(path); }),
      scheduler_(scheduled_as(levels.back().record()), levels.back().meter(device).virtual_time()),
      jitter_(static_cast<uint32_t>(Clock::now().time_since_epoch().count())),
      sampled_at_(Clock::now()) {
  if (levels.back().record().share != 0) {
    people_.emplace(people_path(slice.dir.state_dir(), hardware), Role::kMember,
                    [&slice](const std::string& path) { return slice.files.open_table(path); });
  }
  // Others learn that work is coming, and stop queuing far ahead.
  scheduler_.launched(sampled_at_);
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
  if (people_) people_->close();
}

bool DevicePacer::attach(Queue& queue) noexcept {
  if (stopped_) return true;
  return guarded(false, [&] {
    const std::scoped_lock lock(mutex_);
    queues_.push_back(&queue);
    queue.last_state = Queue::State::kIdle;
    queue.backlog = {};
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
  const Uncancellable uncancellable;
  std::unique_lock lock(mutex_);
  const Time arrived = Clock::now();
  const auto may_go = [&] {
    if (!has_room(queue)) return false;
    return queue.touched = true;  // so that a sample before the launch does not see a pause
  };
  if (scheduler_.plan_holds_at(arrived) && may_go()) return;

  Waits waits(device_);
  for (Time now = arrived; !stopped_ && queue.attached;) {
    wanted_at_ = now;
    replan(now, true);
    const sched::Bound bound = plan_.bound;
    if (!bound.holds() && !has_room(queue)) {
      poll(queue, now);
      // Without a marker, the end of the newest batch could not be seen.
      if (!has_room(queue)) mark_if_due(queue, now, queue.backlog.closed() == 0 ? Duration{} : bound.in_flight);
    }
    if (may_go() || answers_signal(queue, now)) return;
    if (watchdog_.lets_through(now - arrived, stall(now))) {
      if (watchdog_.exhausted()) {
        stall_notice_.once(
            "running work has not finished for seconds and may be waiting for this program, "
            "so its launches are not held to the slice's share until that work ends");
      }
      return;
    }

    const Duration timeout = pause(queue, now - arrived);
    const WakeFutex wake_futex = table_.wake_futex();
    ++waiters_;
    lock.unlock();
    futex_wait(wake_futex.word, wake_futex.value, timeout);
    lock.lock();
    --waiters_;
    const Time slept_at = std::exchange(now, Clock::now());
    waits.add(bound.holds() ? bound.reason : "", slept_at, now);
    if (bound.holds()) {
      for (const Level& level : levels_) level.note_held(device_, slept_at, now);
    }
  }
}

void DevicePacer::record(Queue& queue, WorkKey key) noexcept {
  if (stopped_) return;
  {
    const std::scoped_lock lock(mutex_);
    if (stopped_ || !queue.attached) return;
    const Time now = Clock::now();
    scheduler_.launched(now);
    if (plan_.counting == Counting::kNone) {
      queue.unseen.store(true, std::memory_order_relaxed);
    } else {
      const Duration cost = queue.backlog.add(now, key, costs_);
      if (plan_.may_linger && cost >= sched::kBriefLaunch) queue.linger(cost);
      // Presence is lost for about the last two launches in a queue. That matters if they are long, or are all there
      // is.
      const bool shallow = scheduler_.overlapped() && queue.backlog.remaining() < sched::kBriefLaunch;
      if (plan_.presence_for && (cost >= sched::kBriefLaunch || shallow)) queue.keep_present();
      mark_if_due(queue, now, plan_.bound.in_flight);
    }
    launched_at_ = now;
    launched_on_cpu_ = sched_getcpu();
  }
  touch(queue);
}

void DevicePacer::reckon_share(Time now) {
  reckoned_at_ = now;
  const Record& record = levels_.back().record();
  const PersonEntry self{scheduled_as(record), now, record.user, static_cast<uint16_t>(record.weight.get()),
                         record.priority.get()};
  people_->follow_file();
  if (sched::contends(scheduler_.entry()) || record.concurrent != 0) people_->write(self, false);
  among_people_ = sched::weight_among_people(now, self, people_->read(), record.share);
}

void DevicePacer::replan(Time now, bool wants) {
  if (people_ && now - reckoned_at_ >= sched::kPersonPeriod) reckon_share(now);
  const auto quiet = [now](const SchedEntry& other) { return sched::near(now, other) && !sched::live(now, other); };
  const std::span<const SchedEntry> others = table_.read_living(quiet);
  neighbours_ = static_cast<int>(others.size());
  scheduler_.decide(now, others, inputs(now, wants));
  // A dozing process's plan goes stale, so its next launch must ask.
  const Counting counting = dozing_ ? Counting::kAll : plan_.counting;
  if (counting != counting_) counting_ = counting;
  if (scheduler_.should_publish(published_)) publish(now);
}

sched::Inputs DevicePacer::inputs(Time now, bool wants) const {
  const Level& outermost = levels_.back();
  sched::Inputs inputs{.weight = outermost.record().weight.get(),
                       .priority = outermost.record().priority.get(),
                       .minimum = outermost.minimum(device_).value(),
                       .wants = wants,
                       .usual_time_slice = nvidia::usual_time_slice(device_),
                       .among_people = among_people_};
  for (const Level& level : levels_) {
    if (level.cap(device_).whole()) continue;
    inputs.cap_room = std::min(inputs.cap_room, level.meter(device_).room(now, level.cap(device_)));
    inputs.paid_until = std::max(inputs.paid_until, level.meter(device_).paid_until());
  }
  return inputs;
}

void DevicePacer::publish(Time now) {
  if (now - table_checked_at_ > 1s && waiters_ == 0) {  // a waiter sleeps on the old file's mapping
    table_checked_at_ = now;
    table_.follow_file();
  }
  table_.write(scheduler_.entry(), scheduler_.should_wake(published_));
  published_ = scheduler_.entry();
  if (!plan_.exact) return;
  for (const Level& level : levels_) level.meter(device_).note_exact(now);
}

void DevicePacer::poll(Queue& queue, Time now) {
  Backlog& backlog = queue.backlog;
  size_t finished = 0;
  while (finished < backlog.closed() && queue.passed(backlog.slot(finished))) ++finished;
  if (queue.last_state == Queue::State::kParked || queue.unseen) backlog.note_disturbed();
  backlog.advance(now, finished, queue.last_state == Queue::State::kParked ? 0 : scheduler_.share(), costs_);
  if (finished != 0) queue.progress_at = now;
}

void DevicePacer::mark_if_due(Queue& queue, Time now, Duration max_in_flight) {
  Backlog& backlog = queue.backlog;
  if (uncounted(queue) && queue.unseen.exchange(false)) backlog.add_unseen(now);
  if (backlog.should_close(max_in_flight) && queue.mark(backlog.open_slot())) backlog.close();
}

bool DevicePacer::uncounted(const Queue& queue) const {
  return plan_.counting == Counting::kAll && queue.unseen.load(std::memory_order_relaxed);
}

bool DevicePacer::has_room(const Queue& queue) const {
  if (plan_.bound.holds()) return false;
  if (plan_.counting == Counting::kNone || queue.last_state == Queue::State::kParked) return true;
  if (uncounted(queue)) return false;
  const Duration remaining = queue.backlog.remaining();
  return remaining < plan_.bound.in_flight && (remaining < sched::kTightInFlight || !queue.backlog.guessing());
}

/// Each thread gets back to its program once after a signal. The first signal in a while also lets a few launches by,
/// since an interpreter runs its handler only when a whole operation has ended. All of it is charged as usual.
bool DevicePacer::answers_signal(const Queue& queue, Time now) {
  static constinit thread_local Time answered = kLongAgo;
  const Time signalled = last_signal();
  if (std::exchange(answered, signalled) != signalled && now - signalled < kSignalLifetime) {
    if (now - grace_from_ > kGraceInterval) grace_from_ = now;
    return true;
  }
  return now - grace_from_ < kGrace && queue.backlog.remaining() < sched::kLooseInFlight;
}

Duration DevicePacer::stall(Time now) const {
  Duration longest{};
  for (const Queue* queue : queues_) {
    if (queue->last_state == Queue::State::kBusy) longest = std::max(longest, now - queue->progress_at);
  }
  return longest;
}

Duration DevicePacer::pause(const Queue& queue, Duration held) const {
  if (plan_.bound.holds() && plan_.bound.reason == "cap")
    return std::clamp(kRestForEach * neighbours_, sched::kHeartbeat, Meter::kCapMemory / 2);
  if (plan_.bound.holds()) return sched::kHeartbeat;
  const Duration expected = queue.backlog.guessing() ? held / 2 : queue.backlog.remaining() - plan_.bound.in_flight / 2;
  return std::clamp(expected, sched::kShortestPause, sched::kLongestPause);
}

}  // namespace gpuslice::guest
