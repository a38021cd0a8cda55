#include "base/program.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/posix.h"
#include "base/text.h"

namespace gpuslice {
namespace {

/// Files and not pipes, which a daemon that the program starts would keep open.
pid_t start(const std::vector<std::string>& words, char* const* environment, const File& input, const File& output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.fd(), STDIN_FILENO);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, output.fd(), fd);
  pid_t pid = 0;
  const int failure =
      posix_spawnp(&pid, words.front().c_str(), &actions, nullptr, pointers_to(words).data(), environment);
  posix_spawn_file_actions_destroy(&actions);
  errno = failure;
  return failure == 0 ? pid : -1;
}

}  // namespace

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

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(),
                         [](const std::string& each) { return const_cast<char*>(each.c_str()); });
  return pointers;
}

std::vector<std::string> copy_of(char* const* strings) {
  std::vector<std::string> copy;
  for (; strings != nullptr && *strings != nullptr; ++strings) copy.emplace_back(*strings);
  return copy;
}

Answer ask_program(const std::vector<std::string>& words, char* const* environment, std::string_view input,
                   Duration patience) {
  const File given = File(memfd_create("input", MFD_CLOEXEC)).out_of_the_way(false);
  const File output = File(memfd_create("output", MFD_CLOEXEC)).out_of_the_way(false);
  const auto old_handler = signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const pid_t pid = given.write(std::as_bytes(std::span(input))) ? start(words, environment, given, output) : -1;
  Answer answer{false, pid < 0 ? system_error("run", words.front()).what() : ""};
  const Time began = Clock::now();
  int status = 0;
  while (pid > 0 && waitpid(pid, &status, WNOHANG) == 0) {
    if (Clock::now() - began > patience) {
      kill(pid, SIGKILL);
      answer = {false, fmt::format("{} gave no answer", words.front()), true};
    }
    std::this_thread::sleep_for(100us + (Clock::now() - began) / 20);
  }
  (void)signal(SIGCHLD, old_handler);
  if (!answer.text.empty()) return answer;
  std::string text(static_cast<size_t>(std::max<off_t>(lseek(output.fd(), 0, SEEK_END), 0)), '\0');
  text.resize(output.read(std::as_writable_bytes(std::span(text))));
  return {status == 0, std::string(trim(text))};
}

}  // namespace gpuslice
