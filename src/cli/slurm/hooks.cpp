// gpuslice slurm: the prolog starts a keeper, which makes the job's slice and holds it between steps; each task's
// prolog joins it; and the epilog ends it. The keeper is in no step, so Slurm kills neither it nor the watcher with
// one.
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/detach.h"
#include "cli/commands.h"
#include "cli/ending.h"
#include "cli/joining.h"
#include "cli/launch.h"
#include "cli/report.h"
#include "cli/slurm/shards.h"
#include "cli/watcher.h"
#include "state/members.h"

namespace gpuslice::cli {
namespace {

// The bytes of a job's note that its keeper locks.
constexpr off_t kDeciding = 0;
constexpr off_t kAlive = 2;
/// Slurm has already given the job's processes their time to end.
constexpr Duration kLastGrace = 1s;

std::string from_slurm(const char* variable) {
  const char* value = getenv(variable);
  if (value == nullptr)
    throw Error("slurm: {} is not set; this is for Slurm's Prolog, TaskProlog and Epilog", variable);
  return *parse_flag(variable, value, parse_name);
}

struct Job {
  CommandContext context;
  std::string id = from_slurm("SLURM_JOB_ID");
  std::string name = "slurm-" + id;
  /// It exists for a job that has shards, and takes what the keeper has to say.
  std::string note = fmt::format("{}/slurm-v1.{}", context.registry().path(), id);

  [[nodiscard]] std::optional<LiveSlice> slice(uid_t user) const {
    for (LiveSlice& each : list_slices(context.registry().path()).slices) {
      if (each.record.kind == SliceKind::kSlurm && each.record.name() == name && each.owner() == user)
        return std::move(each);
    }
    return std::nullopt;
  }
};

admission::Admitted admit(const Job& job, const std::vector<Shards>& shards) {
  const devices::Inventory inventory = job.context.inventory(false);
  admission::SliceFlags flags{.settings = {.limits_source = "the job's shards"}, .name = job.name};
  Fraction cap{0};
  for (const Shards& each : shards) {
    const size_t index = *parse_flag("Slurm's GPU", each.device,
                                     [&](std::string_view text) { return select_device(inventory.devices, text); });
    flags.devices.push_back(std::to_string(index));
    flags.settings.limits[index] = each.part.of(inventory.devices[index].total);
    cap = std::max(cap, each.part);
  }
  flags.settings.compute = fmt::format("{:.4f}%", cap.percent());
  try {
    return admit(job.context.surroundings(inventory), flags, "", SliceKind::kSlurm);
  } catch (const Error&) {
    // Only for reservations. Waiting from the start would also wait for a desktop's memory.
    flags.wait = true;
    return admit(job.context.surroundings(inventory), flags, "", SliceKind::kSlurm);
  }
}

[[noreturn]] void keep(const Job& job, const File& note, const std::vector<Shards>& shards) {
  become_user(parse_user(from_slurm("SLURM_JOB_UID")));
  (void)!chdir("/");
  const admission::Admitted slice = admit(job, shards);
  make_tables(slice);
  start_watcher(slice, {"slurm"});
  (void)note.lock_byte(kDeciding, F_UNLCK);
  for (;;) pause();
}

void end(const Job& job) {
  const File note = File::try_open(job.note.c_str(), O_RDONLY);
  if (!note) return;
  signal_those([id = FileId::of(note.fd())](pid_t pid) { return has_locked(pid, id); }, SIGKILL);
  if (const auto slice = job.slice(parse_user(from_slurm("SLURM_JOB_UID"))))
    OpenSlice(slice->dir).end(Ending::kNone, kLastGrace);
  unlink(job.note.c_str());
}

void begin(const Job& job) {
  end(job);  // a job that is requeued keeps its ID
  const File note = File::create(job.note, {}, 1);
  if (ftruncate(note.fd(), 0) != 0 || !note.lock_byte(kDeciding, F_WRLCK) || !note.lock_byte(kAlive, F_WRLCK))
    throw system_error("lock", job.note);
  dup2(File::open(job.note, O_WRONLY | O_APPEND).fd(), STDERR_FILENO);
  const std::vector<Shards> shards = shards_of(job.id, from_slurm("SLURMD_NODENAME"));
  if (shards.empty()) {
    unlink(job.note.c_str());
  } else if (!detach("gpuslice-slurm", {note.fd()}, [&] { keep(job, note, shards); })) {
    throw Error("cannot start a process to keep the job's slice");
  }
}

/// Slurm reads what this prints. Returns the exit status.
int enter(const Job& job) {
  const File note = File::try_open(job.note.c_str(), O_RDONLY);
  while (note.any_locked(kDeciding, kDeciding + 1)) std::this_thread::sleep_for(20ms);
  std::ifstream said(note ? job.note : "");
  for (std::string line; std::getline(said, line);) print_text(fmt::format("print {}\n", line));
  if (const std::optional<LiveSlice> slice = job.slice(geteuid())) {
    for (const auto& [variable, value] : changes_to_join(job.context, *slice))
      print_text(value ? fmt::format("export {}={}\n", variable, *value) : fmt::format("unset {}\n", variable));
    return 0;
  }
  if (getenv("SLURM_SHARDS_ON_NODE") == nullptr) return 0;
  throw Error("job {} has shards and no slice on this node, so it would have no limits{}", job.id,
              note ? "" : "; it needs gpuslice in Slurm's Prolog too");
}

}  // namespace

int slurm() {
  const std::string hook = from_slurm("SLURM_SCRIPT_CONTEXT");
  if (hook == "prolog_slurmd") return begin(Job()), 0;
  if (hook == "epilog_slurmd") return end(Job()), 0;
  if (hook != "prolog_task") throw Error("slurm: this is for Slurm's Prolog, TaskProlog and Epilog, not {}", hook);
  try {
    return enter(Job());
  } catch (const std::exception& error) {
    // With no shards, a job does not depend on us.
    if (getenv("SLURM_SHARDS_ON_NODE") == nullptr) return 0;
    print_text(fmt::format("print gpuslice: {}\n", error.what()));
    return kFailed;
  }
}

}  // namespace gpuslice::cli
