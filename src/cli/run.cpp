// gpuslice run
#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/guests.h"
#include "cli/launch.h"
#include "cli/trace/collector.h"
#include "cli/watcher.h"
#include "state/shared_table.h"

namespace gpuslice::cli {

int run(const RunOptions& options) {
  if (options.command.empty()) throw Error("run needs a command, as in `gpuslice run --memory 8G -- python train.py`");
  const std::string program = options.program.value_or(options.command.front());
  require_loadable(program);
  File trace = options.trace ? open_trace(*options.trace) : File();

  const CommandContext context;
  const devices::Inventory inventory = context.inventory(false);
  // Before any wait, during which gpuslice may be upgraded.
  const Guests guests = context.slice() ? Guests::of_enclosing_slice() : Guests(inventory);
  const admission::Admitted slice =
      admit(context.surroundings(inventory), options, options.command.front(), SliceKind::kCommand);
  const std::string lib = guests.directory_for(slice.dir);
  for (const SliceDevice& entry : slice.record.devices()) {
    open_table_file(turns_path(context.registry().path(), entry.device));
    if (slice.record.share != 0) open_table_file(people_path(context.registry().path(), entry.device));
  }
  start_watcher(slice, options.command);
  if (options.trace) start_collector(slice.dir, slice.record, std::move(trace), *options.trace);
  return become(program, options.command, slice.dir, lib, slice.hold);
}

}  // namespace gpuslice::cli
