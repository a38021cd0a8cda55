// The program's handlers for three signals are called through one of ours. It never sees that.
#include "guest/process/signals.h"

#include <algorithm>
#include <array>
#include <csignal>

#include "guest/boundary.h"
#include "guest/process/next.h"
#include "guest/process/slice_paths.h"

namespace gpuslice::guest {
namespace {

using Handler = void (*)(int);
using Install = Handler(int, Handler);

constexpr std::array kWatched{SIGINT, SIGTERM, SIGUSR1};

constinit Next<int(int, const struct sigaction*, struct sigaction*)> next_sigaction("sigaction");
constinit Next<Install> next_signal("signal");
constinit Next<Install> next_sysv_signal("__sysv_signal");
constinit std::array<std::atomic<Handler>, SIGTERM + 1> handlers{};
constinit std::atomic<Time> handled_at{kLongAgo};

/// Handlers are installed in other handlers, and after vfork, where dlsym cannot be called.
[[gnu::constructor]] void resolve_early() {
  next_sigaction.get();
  next_signal.get();
  next_sysv_signal.get();
  if (slice_paths() != nullptr) Clock::now();
}

/// On x86-64 the kernel passes all three arguments, whichever kind of handler it takes this for.
void relay(int number, siginfo_t* info, void* context) {
  handled_at = Clock::now();
  reinterpret_cast<decltype(&relay)>(reinterpret_cast<void*>(handlers[number].load()))(number, info, context);
}

Handler relay_as_handler() { return reinterpret_cast<Handler>(reinterpret_cast<void*>(&relay)); }

/// `install` is given what to put in place of `handler`, and returns what was there.
template <class Installer>
Handler replace(int number, Handler handler, Installer install) {
  if (std::ranges::count(kWatched, number) == 0) return install(handler);
  const bool wrapped = handler != SIG_DFL && handler != SIG_IGN && handler != SIG_ERR &&
                       handler != relay_as_handler() && slice_paths() != nullptr;
  const Handler before = wrapped ? handlers[number].exchange(handler) : handlers[number].load();
  const Handler old = install(wrapped ? relay_as_handler() : handler);
  return old == relay_as_handler() ? before : old;
}

}  // namespace

Time last_signal() noexcept { return handled_at; }

GPUSLICE_HOOK(int, sigaction, int number, const struct sigaction* action, struct sigaction* old) {
  struct sigaction ours {};
  struct sigaction before {};
  if (action != nullptr) ours = *action;
  int result = 0;
  const Handler theirs = replace(number, ours.sa_handler, [&](Handler handler) {
    ours.sa_handler = handler;
    result = next_sigaction.get()(number, action != nullptr ? &ours : nullptr, &before);
    return before.sa_handler;
  });
  before.sa_handler = theirs;
  if (result == 0 && old != nullptr) *old = before;
  return result;
}

GPUSLICE_HOOK(Handler, signal, int number, Handler handler) {
  return replace(number, handler, [number](Handler ours) { return next_signal.get()(number, ours); });
}

/// What `signal` means in a program that is compiled as strict C.
GPUSLICE_EXPORT Handler hook_strict_signal(int number, Handler handler) __asm__("__sysv_signal");
Handler hook_strict_signal(int number, Handler handler) {
  return replace(number, handler, [number](Handler ours) { return next_sysv_signal.get()(number, ours); });
}

}  // namespace gpuslice::guest
