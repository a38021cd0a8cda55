#include "cli/launch.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/delegation.h"
#include "base/program.h"
#include "cli/commands.h"
#include "devices/inventory.h"
#include "state/environment.h"
#include "state/shared_table.h"

namespace gpuslice::cli {

int execute(const std::string& program, const std::vector<std::string>& command, char* const* environment) {
  execvpe(program.c_str(), pointers_to(command).data(), environment);

  const int status = errno == ENOENT ? kNotFound : kCannotExecute;
  say(system_error("run", "'" + printable(program) + "'").what());
  return status;
}

// A static program is let through: it cannot load a driver, and its children inherit the slice.
void require_loadable(const std::string& command) {
  const std::string program = find_program(command);
  struct stat status {};
  if (stat(program.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;  // exec will say why
  const bool gains_rights = ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
                            ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) ||
                            (getuid() != 0 && getxattr(program.c_str(), "security.capability", nullptr, 0) > 0);
  if (gains_rights) {
    throw Error(
        "{} runs with raised privileges, so the system would not load the slice's limits into it; put "
        "gpuslice after it, as in `sudo gpuslice run`",
        printable(program));
  }
  std::array<char, EI_NIDENT> header{};
  const File file(open(program.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.read(writable_bytes_of(header)) == header.size() && std::string_view(header.data(), SELFMAG) == ELFMAG &&
      header[EI_CLASS] != ELFCLASS64) {
    throw Error("{} is a 32-bit program, which the slice's limits cannot be loaded into", printable(program));
  }
}

void make_tables(const admission::Admitted& slice) {
  for (const SliceDevice& entry : slice.record.devices()) {
    open_table_file(turns_path(slice.dir.state_dir(), entry.device));
    if (slice.record.share != 0) open_table_file(people_path(slice.dir.state_dir(), entry.device));
  }
}

std::vector<std::string> environment_in(const SliceDir& dir, const std::string& name, const std::string& guests,
                                        int hold_fd) {
  // Inside the slice they select among the slice's devices, so the outer values no longer apply.
  devices::unset_device_choices();
  unsetenv("ROCR_VISIBLE_DEVICES");
  setenv(kNameVariable, name.c_str(), 1);
  const Confinement confinement{dir.path(), guests, "", hold_fd};
  std::vector<char*> room(confined_size(environ, confinement));
  return copy_of(confine(environ, confinement, room));
}

int become(const std::string& program, const std::vector<std::string>& command, const admission::Admitted& slice,
           const std::string& guests) {
  const File inherited = slice.hold.out_of_the_way(true);
  if (!inherited) throw system_error("keep open", slice.dir.membership_file());
  note_delegation(program.c_str(), pointers_to(command).data(), slice.record.kind == SliceKind::kCommand);
  return execute(program, command,
                 pointers_to(environment_in(slice.dir, slice.record.name(), guests, inherited.fd())).data());
}

int become_deviceless(const std::string& program, const std::vector<std::string>& command) {
  setenv(kDevicelessVariable, std::to_string(getpid()).c_str(), 1);
  return execute(program, command, environ);
}

}  // namespace gpuslice::cli
