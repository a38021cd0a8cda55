// Guests never throw into a program, and print only to explain a refusal.
#pragma once

#include <pthread.h>

#include <atomic>
#include <exception>

#include "base/error.h"

#define GPUSLICE_EXPORT extern "C" __attribute__((visibility("default")))

/// Defines an export that hides a function of libc's. The label gives it its name without redeclaring that.
#define GPUSLICE_HOOK(result, name, ...)                          \
  GPUSLICE_EXPORT result hook_##name(__VA_ARGS__) __asm__(#name); \
  result hook_##name(__VA_ARGS__)

namespace gpuslice::guest {

/// Says something the first time only: programs retry what is refused.
class Notice {
 public:
  void once(std::string_view text) noexcept {
    if (!said_.exchange(true)) say(text);
  }

 private:
  std::atomic<bool> said_{false};
};

/// Cancelling a thread unwinds its stack, which our frames do not survive. It takes effect after the call instead.
class Uncancellable {
 public:
  Uncancellable() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

/// The result of `body`; or, if it throws, `failure` and an explanation.
template <class Result, class Body>
Result guarded(Result failure, Body body) noexcept {
  const Uncancellable uncancellable;
  try {
    return body();
  } catch (const std::exception& error) {
    static constinit Notice notice;
    notice.once(error.what());
    return failure;
  }
}

}  // namespace gpuslice::guest
