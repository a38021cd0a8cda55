#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/clock.h"
#include "guest/boundary.h"

namespace gpuslice::guest::nvidia {

enum class AccessKind : uint8_t {
  kAllocation,
  kUse,
  kMoreUse,  ///< a few milliseconds after another at most, so the clock need not be read
};

/// Every call that may touch movable memory passes through this. It is open only while all of that
/// memory is on the device, and memory moves out only while it is shut and empty.
class AccessLock {
 public:
  explicit AccessLock(std::function<void()> knock) : knock_(std::move(knock)) {}

  /// Waits while it is shut. False if the call is turned away; otherwise `leave` must follow.
  [[nodiscard]] bool enter(AccessKind kind) noexcept {
    if ((state_.fetch_add(1) & kShut) != 0) [[unlikely]] {
      if (!wait(kind == AccessKind::kAllocation)) return false;
      kind = AccessKind::kUse;
    }
    if (kind != AccessKind::kMoreUse) used_at_.store(Clock::coarse(), std::memory_order_relaxed);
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
    const Uncancellable uncancellable;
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

/// A call's stay inside the access lock.
class AccessGuard {
 public:
  explicit AccessGuard(AccessLock& access, AccessKind kind = AccessKind::kUse)
      : lock_(access.enter(kind) ? &access : nullptr) {}
  AccessGuard(const AccessGuard&) = delete;
  AccessGuard& operator=(const AccessGuard&) = delete;
  ~AccessGuard() {
    if (lock_ != nullptr) lock_->leave();
  }
  explicit operator bool() const { return lock_ != nullptr; }

 private:
  AccessLock* lock_;
};

}  // namespace gpuslice::guest::nvidia
