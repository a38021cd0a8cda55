#include "cli/check/probe_process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/program.h"
#include "base/text.h"

namespace gpuslice::cli {

ProbeProcess::ProbeProcess(const Device& device, Api api, std::vector<std::string> flags, const std::string& role,
                           const File& answer)
    : errors_(memfd_create("errors", MFD_CLOEXEC)) {
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> words = std::move(flags);
  words.insert(words.begin(), {self, "run", "--device", device.id()});
  words.insert(words.end(), {"--", self, "check", "--api", std::string(to_string(api)), "--inside", role});

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, answer.fd(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_.fd(), STDERR_FILENO);
  (void)signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  errno = posix_spawn(&pid_, self.c_str(), &actions, nullptr, pointers_to(words).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (errno != 0) throw system_error("run", self);
}

ProbeProcess::~ProbeProcess() {
  if (pid_ != 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
}

void ProbeProcess::require_no_failure() { reap(WNOHANG); }

void ProbeProcess::reap(int options) {
  int status = 0;
  if (pid_ == 0 || waitpid(pid_, &status, options) == 0) return;
  pid_ = 0;
  if (status == 0) return;
  std::array<char, 1024> said{};
  std::string text(trim({said.data(), errors_.read(writable_bytes_of(said))}));
  std::ranges::replace(text, '\n', ' ');
  if (WIFSIGNALED(status)) throw Error("the probe {}. {}", WTERMSIG(status) == SIGALRM ? "hung" : "crashed", text);
  throw Error("{}", text);
}

}  // namespace gpuslice::cli
