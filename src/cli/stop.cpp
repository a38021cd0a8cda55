// gpuslice stop
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "admission/queue.h"
#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/ending.h"
#include "state/ledger.h"
#include "state/members.h"

namespace gpuslice::cli {
namespace {

/// It has started nothing, so it needs no grace beyond the chance to die of SIGTERM.
void stop_waiter(const admission::Waiter& waiter) {
  const File file = File::try_open(waiter.path().c_str(), O_RDONLY);
  if (!file) return;
  require_owner(waiter.name(), file.owner());
  for (const int signal : {SIGTERM, SIGKILL}) {
    signal_those([id = FileId::of(file.fd())](pid_t pid) { return has_locked(pid, id); }, signal);
    for (const Time deadline = Clock::now() + 1s; Clock::now() < deadline; std::this_thread::sleep_for(5ms)) {
      if (!file.any_locked(0, 1)) return;
    }
  }
  throw flag_error("slice", waiter.name(), "waits in a process that this command cannot see or signal");
}

}  // namespace

void stop(const std::string& name, const Flag& grace) {
  const auto parse = [](std::string_view text) {
    return trim(text) == "0" || trim(text) == "0s" ? Duration{} : parse_duration(text);
  };
  const Duration length = parse_flag("--grace", grace, parse).value_or(kUsualGrace);
  const CommandContext context;
  const auto is_named = [&](const LiveSlice& slice) { return slice.record.name() == trim(name); };
  if (std::ranges::none_of(context.registry().list(), is_named)) {
    for (const admission::Waiter& waiter : admission::read_waiters(context.registry().path())) {
      if (waiter.name() != trim(name)) continue;
      stop_waiter(waiter);
      // It may have been admitted meanwhile.
      if (std::ranges::none_of(context.registry().list(), is_named)) return;
      break;
    }
  }
  const std::vector<LiveSlice> slices = context.registry().list();
  const LiveSlice& slice = own_slice(slices, name);
  if (slice.record.kind == SliceKind::kAdvert) throw flag_error("slice", name, "is only what gpuslice-node advertises");
  const bool from_inside = context.slice() && context.slice()->dir.path().starts_with(slice.dir.path());
  const OpenSlice open(slice.dir);
  const bool ended = slice.record.kind == SliceKind::kLogin
                         ? open.end_only(Ledger::snapshot(slice.ledger()).users(), length,
                                         fmt::format("`gpuslice stop {}` is ending this process", slice.record.name()))
                         : open.end(Ending::kStopped, length);
  if (!ended && !from_inside)
    throw flag_error("slice", name,
                     "still has a process that this user cannot signal, or that does not end; try as root");
}

}  // namespace gpuslice::cli
