#include "cli/launch.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/delegation.h"
#include "cli/commands.h"
#include "devices/inventory.h"
#include "state/environment.h"

namespace gpuslice::cli {
namespace {

/// The file that execvp would run; empty if there is none.
std::string find_program(const std::string& command) {
  if (command.find('/') != std::string::npos) return command;
  const char* path = getenv("PATH");
  for (std::string_view list = path != nullptr ? path : "/bin:/usr/bin"; !list.empty();) {
    const std::string_view directory = take_item(list, ":");
    std::string file = fmt::format("{}/{}", directory.empty() ? "." : directory, command);
    if (access(file.c_str(), X_OK) == 0) return file;
  }
  return {};
}

int execute(const std::string& program, const std::vector<std::string>& command, char* const* environment) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  note_delegation(program.c_str(), arguments.data());
  execvpe(program.c_str(), arguments.data(), environment);

  const int status = errno == ENOENT ? kNotFound : kCannotExecute;
  say(system_error("run", "'" + printable(program) + "'").what());
  return status;
}

}  // namespace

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

int become(const std::string& program, const std::vector<std::string>& command, const SliceDir& dir,
           const std::string& guests, const File& hold) {
  // Inside the slice they select among the slice's devices, so the outer values no longer apply.
  devices::unset_device_choices();
  unsetenv("ROCR_VISIBLE_DEVICES");
  const File inherited = hold.out_of_the_way(true);
  if (!inherited) throw system_error("keep open", dir.membership_file());
  const Confinement confinement{dir.path(), guests, "", inherited.fd()};
  std::vector<char*> room(confined_size(environ, confinement));
  return execute(program, command, confine(environ, confinement, room));
}

int become_deviceless(const std::string& program, const std::vector<std::string>& command) {
  setenv(kDevicelessVariable, std::to_string(getpid()).c_str(), 1);
  return execute(program, command, environ);
}

}  // namespace gpuslice::cli
