// gpuslice exec, gpuslice env
#include "cli/joining.h"

#include <unistd.h>

#include <algorithm>

#include "base/program.h"
#include "cli/commands.h"
#include "cli/guests.h"
#include "cli/launch.h"
#include "cli/mps/keeper.h"
#include "cli/report.h"
#include "state/environment.h"

namespace gpuslice::cli {
namespace {

LiveSlice joinable(const CommandContext& context, const std::string& name) {
  const std::vector<LiveSlice> slices = context.registry().list();
  const LiveSlice& slice = own_slice(slices, name);
  if (slice.record.kind == SliceKind::kPod || slice.record.kind == SliceKind::kStanding ||
      slice.record.kind == SliceKind::kAdvert)
    throw flag_error("slice", name, "is for containers; use `kubectl exec` or `docker exec`");
  if (context.slice() && !slice.dir.path().starts_with(context.slice()->dir.path())) {
    const bool in_login = context.slice()->outermost().kind == SliceKind::kLogin;
    throw flag_error("slice", name,
                     fmt::format("this shell is in slice {}, which its programs cannot leave{}",
                                 context.slice()->record.name(), in_login ? "; use `gpuslice exec`" : ""));
  }
  return slice;
}

std::string guests_for(const CommandContext& context, const LiveSlice& slice) {
  return (context.slice() ? Guests::of_enclosing_slice() : Guests(context.inventory(false))).directory_for(slice.dir);
}

}  // namespace

std::optional<admission::Admitted> join(const LiveSlice& slice) {
  File hold = slice.dir.join(File::try_open(slice.dir.membership_file().c_str(), O_RDONLY));
  // With no other member, its reservation may already be another's.
  if (!hold.any_locked(0, INT64_MAX)) return std::nullopt;
  return admission::Admitted{slice.dir, slice.record, std::move(hold)};
}

std::vector<Change> changes_to_join(const CommandContext& context, const LiveSlice& slice) {
  const std::vector<std::string> before = copy_of(environ);
  const std::vector<std::string> after = environment_in(slice.dir, slice.record.name(), guests_for(context, slice), -1);
  const std::vector<char*> block = pointers_to(after);
  std::vector<Change> changes;
  for (std::string_view entry : before) {
    const std::string_view name = take_item(entry, "=");
    if (variable_in(block.data(), name) == nullptr) changes.push_back({std::string(name)});
  }
  for (std::string_view entry : after) {
    if (std::ranges::count(before, entry) != 0) continue;
    const std::string_view name = take_item(entry, "=");
    changes.push_back({std::string(name), std::string(entry)});
  }
  return changes;
}

int exec(const std::string& name, const std::vector<std::string>& command) {
  if (command.empty()) throw Error("exec needs a command, as in `gpuslice exec training -- nvidia-smi`");
  require_loadable(command.front());
  const CommandContext context;
  const LiveSlice slice = joinable(context, name);
  const std::string guests = guests_for(context, slice);
  const std::optional<admission::Admitted> joined = join(slice);
  if (!joined) throw flag_error("slice", name, "has just ended");
  if (slice.outermost().concurrent != 0 && !context.slice() && slice.owner() == geteuid())
    require_mps_server(context.registry().path(), slice.outermost());
  return become(command.front(), command, *joined, guests);
}

void show_environment(const std::string& name) {
  const CommandContext context;
  for (const auto& [variable, value] : changes_to_join(context, joinable(context, name))) {
    print_text(!value ? fmt::format("unset {}\n", variable)
                      : fmt::format("export {}={}\n", variable, value->empty() ? "" : shell_word(*value)));
  }
}

}  // namespace gpuslice::cli
