#include "base/detach.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.h"
#include "base/posix.h"

namespace gpuslice {
namespace {

[[noreturn]] void run_detached(const std::vector<int>& kept, const std::function<void()>& body) {
  setsid();
  for (const int ignored : {SIGXFSZ, SIGPIPE}) (void)signal(ignored, SIG_IGN);
  for (const std::string& name : names_in("/proc/self/fdinfo", "")) {
    if (name.front() != '.' && std::ranges::count(kept, std::stoi(name)) == 0) close(std::stoi(name));
  }
  const pid_t grandchild = fork();
  try {
    if (grandchild == 0) body();
  } catch (const std::exception& error) {
    say(error.what());
  }
  _exit(grandchild < 0 ? 1 : 0);
}

}  // namespace

bool detach(std::vector<int> kept, const std::function<void()>& body, Duration patience) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return false;
  const File ended(ends[0]);
  kept.insert(kept.end(), {STDERR_FILENO, ends[1]});
  const auto old_handler = signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const pid_t child = fork();
  if (child == 0) run_detached(kept, body);
  close(ends[1]);
  int status = 1;
  if (child > 0) waitpid(child, &status, 0);
  (void)signal(SIGCHLD, old_handler);
  pollfd wanted{.fd = ended.fd()};
  poll(&wanted, 1, static_cast<int>(patience / 1ms));
  return status == 0;
}

}  // namespace gpuslice
