#include "guest/nvidia/swap/mover.h"

#include <algorithm>
#include <thread>

#include "guest/nvidia/cuda/streams.h"
#include "guest/pacing/thread.h"

namespace gpuslice::guest::nvidia {
namespace {

constexpr Duration kAtOnce{};
constexpr Duration kDrainPoll = 200us;
constexpr Duration kStandByPoll = 500us;
constexpr Duration kContendedPoll = 25ms;
constexpr Duration kCalmPoll = 250ms;
/// Work that takes longer to end makes the process an obstacle, so that others move in its place.
constexpr Duration kSlowDrain = 1s;
constexpr Duration kObstacleMemory = 2s;
/// On a crowded device, a process that has been idle this long copies its memory out and keeps it too.
/// It can then leave at once, and whoever wakes has the link to itself.
constexpr Duration kSaveAheadAfter = 500ms;
constexpr Bytes kStepOut{256 * kMiB};
constexpr Bytes kStepIn{8192 * kMiB};

bool any(const std::array<Bytes, kMaxDevices>& amounts) { return amounts != std::array<Bytes, kMaxDevices>{}; }

}  // namespace

Mover::Mover(Store& store, std::function<void(bool)> tidy) : store_(store), tidy_(std::move(tidy)) {
  start_thread<&Mover::run>(*this);
}

void Mover::stop() noexcept {
  if (stopped_.exchange(true)) return;
  const std::unique_lock lock(stepping_, std::chrono::system_clock::now() + 2s);
  if (lock) reopen();
  store_.access.give_up();
}

std::unique_lock<std::timed_mutex> Mover::hold_still() {
  ++interrupting_;
  std::unique_lock lock(stepping_);
  --interrupting_;
  return lock;
}

void Mover::run() {
  const AllocatingAs in_hand({.waits = false});
  for (;;) {
    std::unique_lock lock(stepping_);
    if (stopped_) return;
    const Duration pause = guarded(kCalmPoll, [&] { return step(); });
    lock.unlock();
    if (pause != kAtOnce) store_.residency.wait(pause);
    while (interrupting_ != 0) std::this_thread::sleep_for(kDrainPoll);
  }
}

Residency::Input Mover::observe(Time now) {
  // Only a call through the access lock can have started work.
  const bool may_be_busy = store_.access.used_at() > observed_at_ - 20ms || busy_at_ == observed_at_;
  if (store_.access.occupied() || (may_be_busy && Streams::get().any_busy())) busy_at_ = now;
  observed_at_ = now;
  if (now - obstructed_at_ > kObstacleMemory || obstacle_ == Obstacle::kCapture) obstacle_ = Obstacle::kNone;

  const std::scoped_lock lock(store_.mutex);
  if (!store_.captures.empty()) obstacle_ = Obstacle::kCapture;
  const bool waiting = store_.access.has_waiters();
  const auto has_contents_away = [](const Chunk& chunk) { return !chunk.handle && !chunk.blank; };
  return {
      .waiting = waiting,
      .allocating = waiting && std::none_of(store_.chunks.all().begin(), store_.chunks.all().end(), has_contents_away),
      // A capture is let finish, because memory cannot move during one.
      .suspended = store_.slice.suspended() && store_.captures.empty(),
      .last_active = std::max(store_.access.used_at(), busy_at_),
      .signalled_at = store_.slice.signalled_at(),
      .switch_cost = switch_cost_};
}

Duration Mover::step() {
  const Time now = Clock::now();
  const Time before = observed_at_;
  const Residency::Input input = observe(now);
  const Residency::Orders orders = store_.residency.consult(input, obstacle_);
  for (size_t device = 0; input.waiting && !orders.verdict.admitted() && device < store_.slice.devices().size();
       ++device)
    store_.slice.note_held(device, std::max(before, now - 2 * kContendedPoll), now);
  if (orders.refusal) {
    say("out of memory: " + *orders.refusal);
    store_.access.turn_away(input.allocating);
  }

  if (input.suspended && input.waiting && !quiet())
    suspension_notice_.once(
        fmt::format("slice {0} is suspended, so this program waits; `gpuslice resume {0}` lets it go on",
                    store_.slice.outermost().name()));

  const Duration pause = orders.verdict.stand_by ? kStandByPoll : orders.contended ? kContendedPoll : kCalmPoll;
  if (any(orders.verdict.move_out)) return move_out(orders.verdict.move_out);
  draining_since_.reset();
  if (input.suspended) {
    store_.access.shut();
    return pause;
  }
  if (orders.verdict.admitted() && input.waiting) return move_in(orders.keep_free);
  reopen();
  if (now - input.last_active < kSaveAheadAfter) return pause;
  tidy_(false);
  if (!orders.crowded || saved_ahead_for_ == input.last_active) return pause;
  if (save_ahead() == kAtOnce) return kAtOnce;
  saved_ahead_for_ = input.last_active;
  return pause;
}

void Mover::reopen() {
  const std::scoped_lock lock(store_.mutex);
  if (!store_.chunks.whole()) return;
  if (cost_so_far_ != Duration{}) switch_cost_ = std::exchange(cost_so_far_, {});
  store_.access.open();
}

void Mover::obstruct(Obstacle obstacle) {
  obstacle_ = obstacle;
  obstructed_at_ = Clock::now();
}

std::vector<Chunk*> Mover::choose(Amounts amounts) {
  std::vector<Chunk*> chosen;
  for (Chunk& chunk : store_.chunks.all()) {
    Bytes& left = amounts[chunk.device];
    if (left.count == 0 || !chunk.handle || chunk.fixed || store_.route_to(chunk.device) == nullptr) continue;
    chosen.push_back(&chunk);
    left = left - Bytes{chunk.size};
  }
  return chosen;
}

// Slow, so it is done before the access lock is shut, and without the lock. Unless all are backed, the chunks
// may be gone afterwards.
Mover::Backed Mover::back(std::unique_lock<std::mutex>& lock, std::span<Chunk* const> chunks) {
  std::vector<std::tuple<CUmemGenericAllocationHandle, std::shared_ptr<Backing>, CUcontext>> work;
  size_t size = 0;
  for (const Chunk* chunk : chunks) {
    if (chunk->backing->ready() || size >= kPiece) continue;
    work.emplace_back(Chunks::handle_of(*chunk), chunk->backing, store_.route_to(chunk->device)->context);
    size += chunk->size;
  }
  if (work.empty()) return Backed::kAll;
  lock.unlock();
  bool room = true;
  for (const auto& [handle, backing, context] : work) room = room && backing->take_piece(context);
  lock.lock();
  for (const auto& [handle, backing, context] : work) {
    if (Chunk* chunk = store_.chunks.by_handle(handle)) store_.chunks.count_backing(*chunk);
  }
  store_.publish();
  return room ? Backed::kNotYet : Backed::kNoRoom;
}

bool Mover::quiesce(std::unique_lock<std::mutex>& lock) {
  store_.access.shut();
  lock.unlock();
  const bool idle = store_.access.shut_and_empty() && !Streams::get().any_busy();
  lock.lock();
  if (!idle || !store_.captures.empty()) return false;
  if (!store_.access.take_touched()) return true;
  for (Chunk& chunk : store_.chunks.all()) chunk.saved = false;
  // For streams that we have not seen. It fails in a context that has crashed, and then so does the copy.
  for (const Route& route : store_.routes) {
    const DriverScope scope(route.context);
    driver.cuCtxSynchronize();
  }
  return true;
}

CUresult Mover::save(std::span<Chunk* const> chunks) {
  for (size_t device = 0; device < store_.slice.devices().size(); ++device) {
    std::vector<Chunk*> unsaved;
    std::copy_if(chunks.begin(), chunks.end(), std::back_inserter(unsaved),
                 [&](const Chunk* chunk) { return chunk->device == device && !chunk->saved; });
    if (unsaved.empty()) continue;
    const Route& route = *store_.route_to(device);
    const DriverScope scope(route.context);
    const Time began = Clock::now();
    CUresult result = CUDA_SUCCESS;
    for (Chunk* chunk : unsaved) result = std::max(result, Chunks::save(*chunk, route.stream));
    result = std::max(driver.cuStreamSynchronize(route.stream), result);
    store_.slice.note_moving(device, Clock::now() - began, false);
    if (result != CUDA_SUCCESS) return result;
    for (Chunk* chunk : unsaved) chunk->saved = true;
  }
  return CUDA_SUCCESS;
}

Duration Mover::move_out(const Amounts& amounts) {
  tidy_(true);
  std::unique_lock lock(store_.mutex);
  const Backed backed = store_.captures.empty() ? back(lock, choose(amounts)) : Backed::kAll;
  if (backed == Backed::kNotYet) return kAtOnce;
  if (backed == Backed::kNoRoom || !store_.captures.empty()) {
    obstruct(backed == Backed::kNoRoom ? Obstacle::kHostMemory : Obstacle::kCapture);
    const bool held = store_.slice.suspended() && store_.captures.empty();
    lock.unlock();
    held ? store_.access.shut() : reopen();
    return kContendedPoll;
  }

  if (!quiesce(lock)) {
    lock.unlock();
    const Time now = Clock::now();
    const Duration waited = now - *(draining_since_ = draining_since_.value_or(now));
    if (waited > kSlowDrain) obstruct(Obstacle::kWork);
    if (waited > drain_patience_ && store_.access.has_waiters()) {
      drain_patience_ = std::min(2 * drain_patience_, Residency::kPatience);
      draining_since_.reset();
      reopen();
      return kContendedPoll;
    }
    return std::clamp<Duration>(waited / 8, kDrainPoll, kContendedPoll);
  }
  obstacle_ = Obstacle::kNone;
  draining_since_.reset();

  // A step's worth, so that whoever waits can start on the room while we go on.
  std::vector<Chunk*> chosen = choose(amounts);
  Bytes size;
  const auto too_much = [&](const Chunk* chunk) {
    if (!chunk->backing->ready() || size >= kStepOut) return true;
    size += {chunk->saved ? chunk->size / 2 : chunk->size};
    return false;
  };
  chosen.erase(std::find_if(chosen.begin(), chosen.end(), too_much), chosen.end());
  const Time began = Clock::now();
  if (const CUresult failure = save(chosen)) {
    failure_notice_.once(
        fmt::format("cannot move this process's memory off the GPU: CUDA error {}", static_cast<int>(failure)));
    obstruct(Obstacle::kWork);
    lock.unlock();
    reopen();
    return kCalmPoll;
  }
  for (Chunk* chunk : chosen) store_.chunks.drop(*chunk);
  cost_so_far_ += Clock::now() - began;
  store_.publish();
  return chosen.empty() ? kDrainPoll : kAtOnce;
}

Duration Mover::move_in(Bytes keep_free) {
  std::unique_lock lock(store_.mutex);
  bool moved = false;
  for (size_t device = 0; device < store_.slice.devices().size(); ++device) {
    const Route* route = store_.route_to(device);
    if (route == nullptr || store_.chunks.totals(device).swapped.count == 0) continue;
    const DriverScope scope(route->context);
    const Time began = Clock::now();
    Bytes brought;
    bool copied = false;
    // Each chunk is made and mapped while the ones before it are being copied.
    for (Chunk& chunk : store_.chunks.all()) {
      if (chunk.handle || chunk.device != device) continue;
      const bool blank = chunk.blank;
      bool room = false;
      while (!(room = store_.residency.ask_to_take(device, {chunk.size}, keep_free)) &&
             driver.cuStreamQuery(route->stream) == CUDA_ERROR_NOT_READY)
        std::this_thread::sleep_for(2 * kDrainPoll);
      if (!room || store_.chunks.bring_in(chunk, route->stream) != CUDA_SUCCESS) break;
      store_.publish();
      copied |= !blank;
      if ((brought += {chunk.size}) >= kStepIn) break;
    }
    store_.residency.announce(device, {});
    moved |= brought.count != 0;
    if (!copied) continue;
    driver.cuStreamSynchronize(route->stream);  // a failure sticks to the context, where the program meets it
    store_.slice.note_moving(device, Clock::now() - began, true);
    cost_so_far_ += Clock::now() - began;
  }
  lock.unlock();
  reopen();
  return moved ? kAtOnce : kContendedPoll;
}

Duration Mover::save_ahead() {
  std::unique_lock lock(store_.mutex);
  if (!store_.captures.empty()) return kCalmPoll;
  const auto next_step = [&] {
    Amounts everything;
    everything.fill({UINT64_MAX});
    std::vector<Chunk*> chunks = choose(everything);
    Bytes size;
    std::erase_if(chunks, [&](const Chunk* chunk) {
      if (chunk->saved || size.count >= kPiece) return true;
      size += {chunk->size};
      return false;
    });
    return chunks;
  };
  const Backed backed = back(lock, next_step());
  if (backed != Backed::kAll) return backed == Backed::kNotYet ? kAtOnce : kCalmPoll;
  std::vector<Chunk*> chunks = quiesce(lock) ? next_step() : std::vector<Chunk*>{};
  const bool more = !chunks.empty();
  std::erase_if(chunks, [](const Chunk* chunk) { return !chunk->backing->ready(); });
  const bool sound = save(chunks) == CUDA_SUCCESS;
  lock.unlock();
  reopen();
  return more && sound ? kAtOnce : kCalmPoll;
}

}  // namespace gpuslice::guest::nvidia
