#include "state/members.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

namespace gpuslice {
namespace {

struct Process {
  Member member;
  uid_t user = 0;
};

std::optional<Process> look_up(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  if (!status) return std::nullopt;
  Process process{{pid, pid}};
  bool zombie = false;
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:\tZ")) zombie = true;
    if (line == "Threads:\t1" && zombie) return std::nullopt;
    if (line.starts_with("Uid:")) process.user = static_cast<uid_t>(std::stoul(line.substr(line.find('\t'))));
    if (line.starts_with("NSpid:")) process.member.own_pid = std::stoi(line.substr(line.rfind('\t')));
  }
  return process;
}

bool has_line_with(const std::string& path, std::string_view first, std::string_view second) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.find(first) != std::string::npos && line.find(second) != std::string::npos) return true;
  }
  return false;
}

/// Through a mapping or a descriptor.
bool keeps_lock(pid_t pid, const struct stat& record) {
  if (has_line_with(fmt::format("/proc/{}/maps", pid), fmt::format(" {} ", record.st_ino), "/record")) return true;
  return std::ranges::any_of(names_in(fmt::format("/proc/{}/fdinfo", pid), ""), [&](const std::string& fd) {
    return has_line_with(fmt::format("/proc/{}/fdinfo/{}", pid, fd), "OFDLCK", fmt::format(":{} ", record.st_ino));
  });
}

}  // namespace

MemberFinder::MemberFinder() {
  std::ifstream locks("/proc/locks");
  for (std::string line; std::getline(locks, line);) {
    // As in "1: FLOCK  ADVISORY  READ 4797 00:1a:52 0 EOF".
    std::string word;
    std::string kind;
    std::string file;
    pid_t pid = 0;
    if (std::istringstream(line) >> word >> kind >> word >> word >> pid >> file && kind == "FLOCK" && pid > 0)
      signers_.emplace(std::strtoull(file.substr(file.rfind(':') + 1).c_str(), nullptr, 10), pid);
  }
}

std::vector<pid_t> MemberFinder::signers(ino_t inode) const {
  std::set<pid_t> pids;
  for (auto [entry, end] = signers_.equal_range(inode); entry != end; ++entry) pids.insert(entry->second);
  return {pids.begin(), pids.end()};
}

std::vector<Member> MemberFinder::members(const SliceDir& dir) const {
  struct stat record {};
  if (stat(dir.membership_file().c_str(), &record) != 0) return {};
  const std::set<pid_t> locked = dir.all_members();
  std::set<pid_t> unexplained = locked;
  std::vector<Member> found;
  const std::vector<pid_t> signed_by = signers(record.st_ino);
  for (const pid_t pid : signed_by) {
    const std::optional<Process> process = look_up(pid);
    if (!process || !locked.contains(process->member.own_pid)) continue;
    found.push_back(process->member);
    unexplained.erase(process->member.own_pid);
  }

  // Such a lock has been left to a program that does not load us, as ssh-agent does not; or it is not signed.
  for (const std::string& name : unexplained.empty() ? std::vector<std::string>() : names_in("/proc", "")) {
    const auto pid = static_cast<pid_t>(std::strtol(name.c_str(), nullptr, 10));
    const std::optional<Process> process = pid > 0 && pid != getpid() ? look_up(pid) : std::nullopt;
    if (!process || std::ranges::binary_search(signed_by, pid)) continue;
    const bool open_to_us = std::ifstream(fmt::format("/proc/{}/maps", pid)).is_open();
    if (open_to_us ? keeps_lock(pid, record) : process->user == record.st_uid && unexplained.contains(pid))
      found.push_back(process->member);
  }
  std::ranges::sort(found, {}, &Member::pid);
  return found;
}

std::string command_of(pid_t pid) {
  std::ifstream file(fmt::format("/proc/{}/cmdline", pid));
  std::string command;
  for (std::string word; std::getline(file, word, '\0');) command += (command.empty() ? "" : " ") + word;
  return command;
}

}  // namespace gpuslice
