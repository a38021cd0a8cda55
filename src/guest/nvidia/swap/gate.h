#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "core/clock.h"

namespace gpuslice::guest::nvidia {

enum class Errand : uint8_t {
  kAllocation,
  kUse,
  kMoreUse,  ///< a few milliseconds after another at most, so the clock need not be read
};

/// Every call that may touch movable memory passes through this. It is open only while all of that
/// memory is on the device, and memory moves out only while it is shut and empty.
class Gate {
 public:
  explicit Gate(std::function<void()> knock) : knock_(std::move(knock)) {}

  /// Waits while it is shut. False if the call is turned away; otherwise `leave` must follow.
  [[nodiscard]] bool enter(Errand errand) noexcept {
    if ((state_.fetch_add(1) & kShut) != 0) [[unlikely]] {
      if (!wait(errand == Errand::kAllocation)) return false;
      errand = Errand::kUse;
    }
    if (errand != Errand::kMoreUse) {
      timespec now{};
      clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
      used_at_.store(Time(now.tv_sec * 1s + now.tv_nsec * 1ns), std::memory_order_relaxed);
    }
    touched_.store(true, std::memory_order_relaxed);
    return true;
  }
  void leave() noexcept { state_.fetch_sub(1); }

  void shut() { state_ |= kShut; }
  /// Those who wait are inside when this returns.
  void open() {
    const std::scoped_lock lock(mutex_);
    state_ += static_cast<uint32_t>(waiting_);
    state_ &= ~kShut;
    answer(true);
  }
  void turn_away(bool only_allocations) {
    const std::scoped_lock lock(mutex_);
    answer(false, only_allocations);
  }
  /// Nobody will open it again, so nobody waits any more.
  void give_up() {
    const std::scoped_lock lock(mutex_);
    attended_ = false;
    answer(false);
  }

  [[nodiscard]] bool shut_and_empty() const { return state_ == kShut; }
  [[nodiscard]] bool occupied() const { return (state_ & ~kShut) != 0; }
  [[nodiscard]] bool has_waiters() const { return waiting_ != 0; }
  [[nodiscard]] Time used_at() const { return used_at_; }
  /// Whether a call has entered since the last time this was asked.
  bool take_touched() { return touched_.exchange(false); }

 private:
  static constexpr uint32_t kShut = 1U << 31;

  struct Waiter {
    Waiter* next;
    bool allocating;
    bool answered = false;
    bool admitted = false;
  };

  [[gnu::cold, gnu::noinline]] bool wait(bool allocating) noexcept {
    std::unique_lock lock(mutex_);
    if ((state_ & kShut) == 0) return true;
    state_.fetch_sub(1);
    if (!attended_) return false;
    Waiter self{first_, allocating};
    first_ = &self;
    ++waiting_;
    lock.unlock();
    knock_();
    lock.lock();
    answers_.wait(lock, [&] { return self.answered; });
    return self.admitted;  // NOLINT(clang-analyzer-core.StackAddressEscape): `answer` has unlinked it
  }

  void answer(bool admitted, bool only_allocations = false) {
    for (Waiter** link = &first_; *link != nullptr;) {
      Waiter& waiter = **link;
      if (only_allocations && !waiter.allocating) {
        link = &waiter.next;
        continue;
      }
      *link = waiter.next;
      waiter.answered = true;
      waiter.admitted = admitted;
      --waiting_;
    }
    answers_.notify_all();
  }

  /// kShut, and the number of calls inside.
  std::atomic<uint32_t> state_{0};
  std::atomic<Time> used_at_{kLongAgo};
  std::atomic<bool> touched_{false};
  std::atomic<int> waiting_{0};
  std::function<void()> knock_;
  std::mutex mutex_;
  std::condition_variable answers_;
  Waiter* first_ = nullptr;
  bool attended_ = true;
};

/// A call's stay inside the gate.
class Visit {
 public:
  explicit Visit(Gate& gate, Errand errand = Errand::kUse) : gate_(gate.enter(errand) ? &gate : nullptr) {}
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (gate_ != nullptr) gate_->leave();
  }
  explicit operator bool() const { return gate_ != nullptr; }

 private:
  Gate* gate_;
};

}  // namespace gpuslice::guest::nvidia
