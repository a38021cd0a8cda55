// gpuslice suspend, and gpuslice resume
#include <thread>

#include "admission/admission.h"
#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "state/shared_table.h"
#include "swap/residency.h"

namespace gpuslice::cli {
namespace {

constexpr Duration kPoll = 5ms;

LiveSlice mark(const CommandContext& context, const std::string& name, bool suspended) {
  const std::vector<LiveSlice> slices = context.registry().list();
  const LiveSlice& slice = own_slice(slices, name);
  if (!slice.swappable()) throw flag_error("slice", name, "was started without --swap, so its memory cannot move");
  admission::set_suspended(slice, suspended);
  std::make_unique<SharedTable<ResidencyEntry>>(swap_path(context.registry().path()), Role::kObserver)->wake_waiters();
  return slice;
}

}  // namespace

void suspend(const std::string& name) {
  const LiveSlice slice = mark(CommandContext(), name, true);
  Bytes least{UINT64_MAX};
  Bytes most_on_host;
  for (Time progress_at = Clock::now();; std::this_thread::sleep_for(kPoll)) {
    Bytes resident;
    Bytes on_host;
    for (const DeviceUse& use : read_use(slice)) {
      resident += use.swap.movable - use.swap.swapped;
      on_host += use.swap.on_host;
    }
    if (resident.count == 0) return;
    if (resident < least || on_host > most_on_host) progress_at = Clock::now();
    least = std::min(least, resident);
    most_on_host = std::max(most_on_host, on_host);
    if (Clock::now() - progress_at > Residency::kPatience) {
      throw flag_error("slice", name,
                       fmt::format("is suspended, but {} has not moved for {} s: a process is stopped or capturing, "
                                   "its work does not end, or the host has no memory; it moves when it can",
                                   to_string(resident), Residency::kPatience / 1s));
    }
  }
}

void resume(const std::string& name) { mark(CommandContext(), name, false); }

}  // namespace gpuslice::cli
