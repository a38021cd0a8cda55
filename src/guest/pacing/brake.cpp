#include "guest/pacing/brake.h"

#include <sys/mman.h>

#include <algorithm>

#include "guest/pacing/thread.h"
#include "sched/peers.h"

namespace gpuslice::guest {
namespace {

/// The thread stops listening this long after the last wait was queued.
constexpr Duration kArmedFor = 100ms;

uint32_t* open_word() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw system_error("map", "a page");
  return new (page) uint32_t(1);
}

}  // namespace

Brake::Brake(const std::string& state_dir, const Uuid& device, const Record& outermost)
    : record_(outermost), table_(turns_path(state_dir, device), Role::kObserver), word_(open_word()) {
  start_thread<&Brake::watch>(*this);
}

void Brake::arm(Time now) noexcept {
  armed_at_ = now;
  if (asleep_ != 0 && asleep_.exchange(0) != 0) futex_wake(&asleep_);
}

void Brake::watch() {
  std::optional<Time> outranked_since;
  for (;;) {
    const std::span<const SchedEntry> entries = table_.read();
    const Time now = Clock::now();
    const auto outranks_us = [&](const SchedEntry& entry) {
      return entry.slice != record_.id && outranks(now, entry, record_.priority.get());
    };
    outranked_since = std::any_of(entries.begin(), entries.end(), outranks_us)
                          ? std::optional(outranked_since.value_or(now))
                          : std::nullopt;
    const Duration hold = outranked_since ? *outranked_since + kLongestHold - now : Duration{};
    const bool shut = hold > Duration{};
    if (shut || this->shut()) last_shut_ = now;
    std::atomic_ref(*word_).store(shut ? 0 : 1);

    if (shut || now - armed_at_.load() < kArmedFor) {
      futex_wait(table_.wake_futex().word, table_.wake_futex().value, shut ? hold : kArmedFor);
      continue;
    }
    asleep_ = 1;
    if (now - armed_at_.load() >= kArmedFor) futex_wait(&asleep_, 1, kForever);
    table_.follow_file();
  }
}

}  // namespace gpuslice::guest
