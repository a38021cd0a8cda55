// gpuslice set
#include "admission/admission.h"
#include "admission/settings.h"
#include "cli/command_context.h"
#include "cli/commands.h"

namespace gpuslice::cli {
void set(const SetOptions& options) {
  const admission::SettingFlags& given = options.settings;
  if (!given.memory && !given.compute && !given.min_compute && !given.weight && !given.priority) {
    throw Error("set needs at least one of --memory, --compute, --min-compute, --weight and --priority");
  }
  (void)admission::Settings(given);  // a mistyped value is reported before a missing slice
  const CommandContext context;
  const std::vector<LiveSlice> slices = context.registry().list();
  const LiveSlice& slice = own_slice(slices, options.name);
  const bool needs_sizes = given.memory && !admission::Policy::file_in_force().empty();
  const auto policy =
      admission::Policy::of_caller(needs_sizes ? context.inventory(false).devices : std::vector<Device>());
  if (const auto notice = admission::change(context.registry(), slices, slice, given, policy)) say(*notice);
}

}  // namespace gpuslice::cli
