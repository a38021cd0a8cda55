// Guests never throw into a program, and print only to explain a refusal.
#pragma once

#include <atomic>
#include <exception>

#include "base/error.h"

#define GPUSLICE_EXPORT extern "C" __attribute__((visibility("default")))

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

/// The result of `body`; or, if it throws, `failure` and an explanation.
template <class Result, class Body>
Result guarded(Result failure, Body body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    static constinit Notice notice;
    notice.once(error.what());
    return failure;
  }
}

}  // namespace gpuslice::guest
