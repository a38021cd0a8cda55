#pragma once

#include <pthread.h>

#include <csignal>

#include "base/error.h"

namespace gpuslice::guest {

/// Runs a member function on a detached thread that never takes one of the program's signals.
template <auto kBody, class Owner>
void start_thread(Owner& owner) {
  sigset_t all;
  sigset_t old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  const auto body = [](void* self) -> void* {
    pthread_setname_np(pthread_self(), "gpuslice");
    (static_cast<Owner*>(self)->*kBody)();
    return nullptr;
  };
  pthread_t thread{};
  const int failure = pthread_create(&thread, nullptr, body, &owner);
  pthread_sigmask(SIG_SETMASK, &old, nullptr);
  errno = failure;
  if (failure != 0) throw system_error("start", "a thread to share device time");
  pthread_detach(thread);
}

}  // namespace gpuslice::guest
