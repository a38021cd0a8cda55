#include "engine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

namespace test_driver {

using namespace std::chrono_literals;

namespace {

/// Of each time slice, when there are several.
constexpr Clock::duration kLost = 60us;

Clock::duration time_slice() {
  static auto* const set = static_cast<std::atomic<uint64_t>*>(dlsym(RTLD_DEFAULT, "test_driver_time_slice"));
  return std::chrono::microseconds(set != nullptr ? set->load() : 2048);
}

}  // namespace

Engine& Engine::get() {
  static auto* const engine = new Engine;
  return *engine;
}

Engine::Engine() {
  const char* path = getenv("TEST_DRIVER_GPUS");
  const int fd = path != nullptr ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
  const bool shared = fd >= 0 && ftruncate(fd, sizeof(Shared)) == 0;
  shared_ = static_cast<Shared*>(
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | (shared ? 0 : MAP_ANONYMOUS), fd, 0));
  close(fd);
}

void Engine::submit(const std::shared_ptr<Lane>& lane, Work work) {
  if (!std::exchange(ticking_, true)) {
    number_ = shared_->processes++ % shared_->busy_at[0].size();
    std::thread([this] {
      for (;; std::this_thread::sleep_for(1ms)) {
        const std::scoped_lock lock(mutex);
        advance();
      }
    }).detach();
  }
  advance();
  if (busy_.empty() && !work.yields) {
    const Round slices = round(lane->gpu, advanced_);
    lane->starts_at = advanced_ + (slices.whole - slices.own) / 2;
  }
  lane->work.push_back(std::move(work));
  busy_.insert(lane);
  announce(advanced_);
}

void Engine::advance() {
  const auto now = Clock::now();
  const auto before = std::exchange(advanced_, now);
  std::erase_if(busy_, [&](const std::shared_ptr<Lane>& lane) {
    if (now < lane->starts_at) return false;
    const Round slices = round(lane->gpu, now);
    auto time = now - std::max(before, lane->starts_at);
    if (slices.whole != slices.own) time = time * ((slices.own - kLost) / 1us) / (slices.whole / 1us);
    unspent_ = time;
    while (!lane->work.empty()) {
      Work& work = lane->work.front();
      const auto spent = std::min(time, work.length);
      time -= spent;
      work.length -= spent;
      if (work.length > 0ns || (work.ready && !work.ready())) return false;
      unspent_ = std::min(unspent_, work.ready ? 0ns : time);
      if (work.finish) work.finish();
      lane->work.pop_front();
    }
    return true;
  });
  if (ticking_) announce(now);
}

Engine::Round Engine::round(size_t gpu, Clock::time_point now) const {
  Round slices{.own = time_slice(), .whole = time_slice()};
  for (size_t number = 0; number < shared_->time_slices.size(); ++number) {
    if (number == number_ || shared_->busy_at.at(gpu)[number].load() <= now - 20ms) continue;
    const Clock::duration length = shared_->time_slices[number];
    slices.whole += length;
    if (number < number_) slices.before += length;
  }
  return slices;
}

Clock::time_point Engine::next_on(size_t gpu) const {
  const auto now = Clock::now();
  const Round slices = round(gpu, now);
  const auto into_own = (now.time_since_epoch() - slices.before) % slices.whole;
  return into_own < slices.own ? now : now + slices.whole - into_own;
}

void Engine::announce(Clock::time_point now) {
  shared_->time_slices[number_] = time_slice();
  for (size_t gpu = 0; gpu < shared_->busy_at.size(); ++gpu) {
    const bool busy = std::any_of(busy_.begin(), busy_.end(),
                                  [&](const auto& lane) { return lane->gpu == gpu && !lane->work.front().yields; });
    shared_->busy_at[gpu][number_] = busy ? now : Clock::time_point{};
  }
}

void Engine::wait(std::unique_lock<std::recursive_mutex>& lock, const std::function<bool()>& done) {
  prctl(PR_SET_TIMERSLACK, 1UL);
  for (advance(); !done(); advance()) {
    std::chrono::nanoseconds soonest = 1ms;
    for (const auto& lane : busy_) {
      std::chrono::nanoseconds left = lane->work.front().ready ? 200us : 0us;
      for (auto work = lane->work.begin(); work != lane->work.end() && left < soonest; ++work) left += work->length;
      soonest = std::min(soonest, left + std::max(lane->starts_at - Clock::now(), Clock::duration{}));
    }
    lock.unlock();
    const auto until = Clock::now() + std::min<std::chrono::nanoseconds>(soonest, 100us);
    if (soonest > 100us) std::this_thread::sleep_for(soonest - 70us);
    while (soonest <= 100us && Clock::now() < until) std::this_thread::yield();
    lock.lock();
  }
}

}  // namespace test_driver
