// gpuslice cdi
#include <filesystem>
#include <thread>

#include "base/detach.h"
#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "container/cdi_spec.h"
#include "state/environment.h"

namespace gpuslice::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kKind = "gpuslice.local/slice";

std::string spec_link(const SliceDir& dir) { return dir.path() + "/spec"; }

/// Until the slice is removed.
void keep_ledger_copy(const SliceDir& dir) {
  constexpr Duration kPeriod = 250ms;
  drop_stderr();
  container::LedgerCopy copy;
  for (fs::current_path("/"); fs::exists(dir.record()); std::this_thread::sleep_for(kPeriod)) copy.refresh(dir);
}

void remove_slice(const CommandContext& context, const std::string& name) {
  const std::vector<LiveSlice> slices = context.registry().list();
  const LiveSlice& slice = own_slice(slices, name);
  if (slice.record.kind != SliceKind::kStanding)
    throw flag_error("--remove", name, "that slice was not made by `gpuslice cdi`");
  if (slice.running) throw flag_error("--remove", name, "a container is still in that slice; stop it first");
  // Root may be removing another user's, who could have made the link lead anywhere.
  std::error_code none;
  const fs::path spec = fs::read_symlink(spec_link(slice.dir), none);
  if (spec.filename() == fmt::format("gpuslice-slice-{}.json", slice.record.name())) fs::remove(spec);
  fs::remove_all(slice.dir.path());
}

}  // namespace

void cdi(const CdiOptions& options) {
  const CommandContext context;
  if (context.slice())
    throw Error("cdi: a container is not inside slice {}, so run this outside it", context.slice()->record.name());
  if (options.remove) return remove_slice(context, *options.remove);
  const std::string name = parse_flag("--name", options.slice.name, parse_name).value_or("a");
  if (std::isalnum(name.front()) == 0 || std::isalnum(name.back()) == 0)
    throw flag_error("--name", name, "CDI needs a letter or a digit at each end");

  const devices::Inventory inventory = context.inventory(false);
  const admission::Admitted slice =
      admit(context.surroundings(inventory), options.slice, "container", SliceKind::kStanding);
  try {
    const container::Libraries libraries(fs::absolute(options.data_dir), inventory);
    container::make_ledger_private(slice.dir);
    libraries.link(slice.dir);
    std::vector<Device> devices;
    for (const SliceDevice& entry : slice.record.devices()) devices.push_back(entry.device);
    container::Edits edits;
    edits.add_slice(slice.dir, devices);
    edits.variables[kNameVariable] = slice.record.name();
    // With no limit, now or after `set`, it must see what others have reserved.
    edits.mounts.push_back({std::string(kContainerNeighbours), context.registry().path(), true});
    const fs::path spec = fs::absolute(options.spec_dir) / fmt::format("gpuslice-slice-{}.json", slice.record.name());
    fs::create_symlink(spec, spec_link(slice.dir));
    container::CdiSpec contents;
    contents.add(edits);
    contents.add_hook(libraries);
    contents.write(spec, kKind, slice.record.name());
  } catch (const std::exception& error) {
    fs::remove_all(slice.dir.path());
    throw Error("cdi: {}; run it as root, or give --spec-dir and --data-dir", printable(error.what()));
  }
  detach("gpuslice-ledger", {}, [&] { keep_ledger_copy(slice.dir); });
  print_text(fmt::format("{}={}\n", kKind, slice.record.name()));
}

}  // namespace gpuslice::cli
