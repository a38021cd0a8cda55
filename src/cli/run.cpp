// gpuslice run
#include "base/users.h"
#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/guests.h"
#include "cli/launch.h"
#include "cli/mps/keeper.h"
#include "cli/trace/collector.h"
#include "cli/watcher.h"

namespace gpuslice::cli {

int run(const RunOptions& options) {
  if (options.command.empty()) throw Error("run needs a command, as in `gpuslice run --memory 8G -- python train.py`");
  parse_flag("--user", options.user, [](std::string_view text) { return become_user(parse_user(text)), true; });
  const std::string program = options.program.value_or(options.command.front());
  require_loadable(program);
  if (options.concurrent) require_mps_programs();
  File trace = options.trace ? open_trace(*options.trace) : File();

  const CommandContext context;
  const devices::Inventory inventory = context.inventory(false);
  // Before any wait, during which gpuslice may be upgraded.
  const Guests guests = context.slice() ? Guests::of_enclosing_slice() : Guests(inventory);
  const admission::Admitted slice =
      admit(context.surroundings(inventory), options, options.command.front(), SliceKind::kCommand);
  const std::string lib = guests.directory_for(slice.dir);
  make_tables(slice);
  if (options.concurrent && !context.slice()) require_mps_server(context.registry().path(), slice.record);
  start_watcher(slice, options.command);
  if (options.trace) start_collector(slice.dir, slice.record, std::move(trace), *options.trace);
  return become(program, options.command, slice, lib);
}

}  // namespace gpuslice::cli
