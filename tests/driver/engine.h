// The test driver's GPUs. Work takes time, and processes that are busy on one GPU at once each advance
// more slowly, as under the hardware's time slicing.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

namespace test_driver {

using Clock = std::chrono::steady_clock;

struct Work {
  std::chrono::nanoseconds length{};
  /// It does not end until this is true.
  std::function<bool()> ready;
  std::function<void()> finish;
  /// It leaves the GPU to others while it waits.
  bool yields = false;
};

struct Lane {
  size_t gpu = 0;
  std::deque<Work> work;
};

class Engine {
 public:
  static Engine& get();

  /// Guards everything in the test driver.
  std::recursive_mutex mutex;

  void submit(const std::shared_ptr<Lane>& lane, Work work);
  void advance();
  /// For work that is finishing: when it would have finished, had anyone been looking.
  [[nodiscard]] Clock::time_point reached() const { return advanced_ - unspent_; }
  /// Releases `lock` while it sleeps.
  void wait(std::unique_lock<std::recursive_mutex>& lock, const std::function<bool()>& done);

 private:
  /// For each GPU, when each process was last busy on it. Shared through the file at TEST_DRIVER_GPUS.
  struct Shared {
    std::array<std::array<std::atomic<Clock::time_point>, 64>, 2> busy_at;
    std::atomic<size_t> processes;
  };

  Engine();
  void announce(Clock::time_point now);

  Shared* shared_;
  size_t number_ = 0;
  bool ticking_ = false;
  std::set<std::shared_ptr<Lane>> busy_;
  Clock::duration unspent_{};
  Clock::time_point advanced_ = Clock::now();
};

}  // namespace test_driver
