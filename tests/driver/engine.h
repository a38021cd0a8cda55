// The test driver's GPUs. Work takes time, and processes that are busy on one GPU at once each advance
// more slowly, in proportion to their time slices. Work on an idle process first waits half of the others' round.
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
  /// It is a copy, which leaves the GPU to others.
  bool yields = false;
};

struct Lane {
  size_t gpu = 0;
  std::deque<Work> work;
  Clock::time_point starts_at;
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
  /// When the process is next on the GPU, which may be now.
  [[nodiscard]] Clock::time_point next_on(size_t gpu) const;
  /// Releases `lock` while it sleeps.
  void wait(std::unique_lock<std::recursive_mutex>& lock, const std::function<bool()>& done);

 private:
  /// For each GPU, when each process was last busy on it. Shared through the file at TEST_DRIVER_GPUS.
  struct Shared {
    std::array<std::array<std::atomic<Clock::time_point>, 64>, 2> busy_at;
    std::array<std::atomic<Clock::duration>, 64> time_slices;
    std::atomic<size_t> processes;
  };

  /// The time slices of a GPU's busy processes: those before ours in the round, ours, and all.
  struct Round {
    Clock::duration before{};
    Clock::duration own{};
    Clock::duration whole{};
  };

  Engine();
  [[nodiscard]] Round round(size_t gpu, Clock::time_point now) const;
  void announce(Clock::time_point now);

  Shared* shared_;
  size_t number_ = 0;
  bool ticking_ = false;
  std::set<std::shared_ptr<Lane>> busy_;
  Clock::duration unspent_{};
  Clock::time_point advanced_ = Clock::now();
};

}  // namespace test_driver
