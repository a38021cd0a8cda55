#include "cli/mps/daemon.h"

#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "state/members.h"

namespace gpuslice::cli {
namespace {

/// It answers nothing while its server starts, which may have to wake the GPU.
constexpr Duration kAnswerPatience = 20s;
constexpr Duration kExitPatience = 5s;
constexpr Duration kPoll = 5ms;

/// The daemon and its server, even when their sockets are gone. Clients do not have this variable.
bool logs_to(pid_t pid, const std::string& directory) {
  std::ifstream environment(fmt::format("/proc/{}/environ", pid));
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry == "CUDA_MPS_LOG_DIRECTORY=" + directory) return true;
  }
  return false;
}

}  // namespace

MpsDaemon::MpsDaemon(MpsDir dir, const std::string& device) : dir_(std::move(dir)), environment_(copy_of(environ)) {
  // A job's own settings would become the server's, and so every other job's.
  std::erase_if(environment_, [](const std::string& entry) { return entry.starts_with("CUDA_"); });
  environment_.insert(environment_.end(),
                      {"CUDA_MPS_PIPE_DIRECTORY=" + dir_.pipes(), "CUDA_MPS_LOG_DIRECTORY=" + dir_.pipes(),
                       fmt::format("CUDA_MPS_PROTOCOL_VERSION={}", kMpsProtocol), "CUDA_VISIBLE_DEVICES=" + device});
}

Answer MpsDaemon::ask(const std::string& command) const {
  return ask_program({kProgram}, pointers_to(environment_).data(), command + "\n", kAnswerPatience);
}

std::optional<pid_t> MpsDaemon::server() const {
  const Answer list = ask("get_server_list");
  return list.succeeded ? std::optional(static_cast<pid_t>(std::strtol(list.text.c_str(), nullptr, 10))) : std::nullopt;
}

bool MpsDaemon::is_sound(pid_t server) const {
  for (const Time deadline = Clock::now() + kAnswerPatience; server != 0 && Clock::now() < deadline;
       std::this_thread::sleep_for(kPoll)) {
    const Answer status = ask(fmt::format("get_server_status {}", server));
    // Older drivers cannot be asked.
    if (status.text != "INITIALIZING") return status.text == "ACTIVE" || status.text.starts_with("Unknown command");
  }
  return false;
}

std::string MpsDaemon::last_words() const {
  std::string last;
  for (const char* log : {"/control.log", "/server.log"}) {
    std::ifstream file(dir_.pipes() + log);
    for (std::string line; std::getline(file, line);) {
      if (lower(line).find("fail") != std::string::npos || lower(line).find("error") != std::string::npos) last = line;
    }
  }
  return last.empty() ? "its logs give no cause" : printable(last);
}

pid_t MpsDaemon::serve() {
  const std::optional<pid_t> known = server();
  if (known && is_sound(*known)) return *known;
  // A server that has faulted refuses new clients for as long as any old one lives.
  if (known != 0) {
    quit();
    for (const char* log : {"/control.log", "/server.log"}) unlink((dir_.pipes() + log).c_str());
    const Answer started = ask_program({kProgram, "-d"}, pointers_to(environment_).data(), "", kAnswerPatience);
    if (!started.succeeded) throw Error("MPS's control daemon did not start: {}", printable(started.text));
    for (const Time deadline = Clock::now() + kExitPatience; !server() && Clock::now() < deadline;)
      std::this_thread::sleep_for(kPoll);
  }
  (void)ask(fmt::format("start_server -uid {}", geteuid()));
  const pid_t fresh = server().value_or(0);
  if (!is_sound(fresh)) throw Error("MPS's server did not start on this device: {}", last_words());
  return fresh;
}

void MpsDaemon::quit() const {
  // With no daemon, a server may still be serving its clients.
  const Answer answer = ask("quit -t 1");
  if (!answer.succeeded && !answer.timed_out) return;
  const Time deadline = Clock::now() + kExitPatience;
  while (!answer.timed_out && Clock::now() < deadline) {
    if (!server()) return;
    std::this_thread::sleep_for(kPoll);
  }
  signal_those([this](pid_t pid) { return logs_to(pid, dir_.pipes()); }, SIGKILL);
}

void MpsDaemon::terminate(pid_t client) const {
  const pid_t own = server().value_or(0);
  const std::string clients = own != 0 ? ask(fmt::format("get_client_list {}", own)).text : "";
  if (fmt::format("\n{}\n", clients).find(fmt::format("\n{}\n", client)) != std::string::npos)
    (void)ask(fmt::format("terminate_client {} {}", own, client));
}

}  // namespace gpuslice::cli
