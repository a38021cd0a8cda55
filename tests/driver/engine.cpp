#include "engine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

namespace test_driver {

using namespace std::chrono_literals;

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
  lane->work.push_back(std::move(work));
  busy_.insert(lane);
  announce(advanced_);
}

void Engine::advance() {
  const auto now = Clock::now();
  const auto elapsed = now - std::exchange(advanced_, now);
  std::erase_if(busy_, [&](const std::shared_ptr<Lane>& lane) {
    const auto& others = shared_->busy_at.at(lane->gpu);
    const auto is_busy = [&](const auto& at) { return &at == &others[number_] || at.load() > now - 20ms; };
    auto time = elapsed / std::count_if(others.begin(), others.end(), is_busy);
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

void Engine::announce(Clock::time_point now) {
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
      soonest = std::min(soonest, left);
    }
    lock.unlock();
    const auto until = Clock::now() + std::min<std::chrono::nanoseconds>(soonest, 100us);
    if (soonest > 100us) std::this_thread::sleep_for(soonest - 70us);
    while (soonest <= 100us && Clock::now() < until) std::this_thread::yield();
    lock.lock();
  }
}

}  // namespace test_driver
