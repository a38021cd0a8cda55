#include "cli/login_limits.h"

#include "base/error.h"

namespace gpuslice::cli {

Duration LoginLimits::enforce() {
  constexpr Duration kLongestPause = 5s;
  const Duration time = record_.time_limit != Duration{} ? record_.time_limit : kForever;
  const Duration idle = record_.idle_timeout != Duration{} ? record_.idle_timeout : kForever;
  if (std::min(time, idle) == kForever) return kForever;

  const Time now = Clock::now();
  const std::set<pid_t> users = ledger_.users();
  std::erase_if(since_, [&](const auto& entry) { return !users.contains(entry.first); });
  // Work that cannot be paced is not seen either.
  if (since_.empty() || ledger_.any_unpaced()) in_use_at_ = now;
  std::set<pid_t> overdue;
  for (const pid_t pid : users) {
    if (now - since_.try_emplace(pid, now).first->second >= time) overdue.insert(pid);
  }
  if (!overdue.empty()) {
    slice_.end_only(overdue, kUsualGrace,
                    fmt::format("this process has used a GPU for the time limit of {} in slice {}; ending it",
                                to_string(time), record_.name()));
  } else if (now - std::max(in_use_at_, ledger_.active_at().load()) >= idle) {
    slice_.end_only(users, kUsualGrace,
                    fmt::format("this process has held GPU memory and launched nothing for the idle timeout of {} in "
                                "slice {}; ending it",
                                to_string(idle), record_.name()));
  }
  return std::min({time / 10, idle / 10, kLongestPause});
}

}  // namespace gpuslice::cli
