#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace gpuslice::guest {

/// The process's one T, made on first use. It is never destroyed, because programs call us during
/// exit. A forked child starts a new one, because the old one's locks may be held by threads that
/// the child does not have; `after_fork`, if T has it, tidies the old one.
template <class T>
class PerProcess {
 public:
  static T& get() {
    T* current = peek();
    return current != nullptr ? *current : make();
  }

  static T* peek() noexcept { return instance.load(std::memory_order_acquire); }

 private:
  [[gnu::noinline]] static T& make() {
    auto fresh = std::make_unique<T>();
    if (!watching.exchange(true)) pthread_atfork(nullptr, nullptr, forget);
    T* winner = nullptr;
    return instance.compare_exchange_strong(winner, fresh.get()) ? *fresh.release() : *winner;
  }

  static void forget() {
    [[maybe_unused]] T* old = instance.exchange(nullptr);
    if constexpr (requires { old->after_fork(); }) {
      if (old != nullptr) old->after_fork();
    }
  }

  static inline constinit std::atomic<T*> instance{nullptr};
  static inline constinit std::atomic<bool> watching{false};
};

}  // namespace gpuslice::guest
