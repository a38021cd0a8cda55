// gpuslice login
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/program.h"
#include "cli/commands.h"
#include "cli/guests.h"
#include "cli/joining.h"
#include "cli/launch.h"
#include "cli/watcher.h"
#include "state/environment.h"

namespace gpuslice::cli {
namespace {

constexpr unsigned kPatienceSeconds = 20;
constexpr std::string_view kNoGpu = "this login has no GPU; log in again once that is mended";

std::vector<std::string> released_environment() {
  std::vector<char*> room(confined_size(environ, {}));
  return copy_of(release(environ, room));
}

/// While it exists, a crash or a hang starts the command with every device hidden.
class Fallback {
 public:
  Fallback(const std::string& program, const std::vector<std::string>& command)
      : program_(find_program(program)), arguments_(pointers_to(command)), environment_(released_environment()) {
    for (const std::string_view name : kHidingVariables) {
      std::erase_if(environment_, [&](std::string_view entry) { return take_item(entry, "=") == name; });
      environment_.push_back(fmt::format("{}={}", name, kHidden));
    }
    block_ = pointers_to(environment_);
    active = this;
    struct sigaction action {};
    action.sa_handler = on_signal;
    action.sa_flags = static_cast<int>(SA_NODEFER | SA_RESETHAND);  // the command must not inherit a blocked signal
    for (const int number : {SIGALRM, SIGABRT, SIGBUS, SIGSEGV}) sigaction(number, &action, nullptr);
    alarm(kPatienceSeconds);
  }
  Fallback(const Fallback&) = delete;
  Fallback& operator=(const Fallback&) = delete;
  ~Fallback() { alarm(0), active = nullptr; }

  void start() const {
    alarm(0);
    say(kNoGpu);
    execve(program_.c_str(), arguments_.data(), block_.data());
  }

 private:
  static void on_signal(int number) {
    // A watcher inherits this handler.
    if (active != nullptr && active->pid_ == getpid()) {
      say(number == SIGALRM ? "a driver or the state directory does not answer" : "gpuslice has crashed");
      active->start();
    }
    _exit(kFailed);
  }

  static inline const Fallback* active = nullptr;
  const pid_t pid_ = getpid();
  const std::string program_;
  const std::vector<char*> arguments_;
  std::vector<std::string> environment_;
  std::vector<char*> block_;
};

admission::Admitted join_or_admit(const CommandContext& context, const devices::Inventory& inventory) {
  for (;;) {
    for (const LiveSlice& slice : list_slices(context.registry().path()).slices) {
      if (auto joined = admission::is_own_login(slice) ? join(slice) : std::nullopt) return std::move(*joined);
    }
    if (auto admitted = admission::admit_login(context.surroundings(inventory))) {
      make_tables(*admitted);
      start_watcher(*admitted, {"login"});
      return std::move(*admitted);
    }
  }
}

}  // namespace

int login(const std::string& program, const std::vector<std::string>& command) {
  if (command.empty()) throw Error("login needs a command, as in `gpuslice login -- jupyterhub-singleuser`");
  if (enclosing_dir()) return execute(program, command, environ);
  const Fallback fallback(program, command);
  try {
    const CommandContext context;
    const devices::Inventory inventory = context.inventory(false);
    if (inventory.devices.empty() && inventory.problems.empty())
      return alarm(0), execute(program, command, pointers_to(released_environment()).data());
    if (inventory.devices.empty()) throw Error("no driver works");
    const Guests guests(inventory);
    const admission::Admitted slice = join_or_admit(context, inventory);
    const std::string lib = guests.directory_for(slice.dir);
    return alarm(0), become(program, command, slice, lib);
  } catch (const std::exception& error) {
    say(error.what());
  }
  fallback.start();
  throw system_error("run", "'" + printable(program) + "'");
}

void leave_login(char** words) {
  const std::optional<SliceDir> dir = enclosing_dir();
  if (!dir || enclosing_kind() != SliceKind::kLogin) return;
  setenv("GPUSLICE_STATE_DIR", dir->state_dir().c_str(), 1);
  // By the system call, since the guest's hook would keep it in the slice.
  syscall(SYS_execve, getauxval(AT_EXECFN), words, pointers_to(released_environment()).data());
  throw system_error("leave", "the login's slice");
}

}  // namespace gpuslice::cli
