#include "state/members.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/text.h"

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

std::vector<pid_t> other_pids() {
  std::vector<pid_t> pids;
  for (const std::string& name : names_in("/proc", "")) {
    const auto pid = static_cast<pid_t>(std::strtol(name.c_str(), nullptr, 10));
    if (pid > 0 && pid != getpid()) pids.push_back(pid);
  }
  return pids;
}

/// Two PID namespaces can have the same number, so an inner slice's lock alone does not name a process.
bool has_open(pid_t pid, const std::string& path) {
  std::error_code none;
  return std::ranges::any_of(names_in(fmt::format("/proc/{}/fdinfo", pid), ""), [&](const std::string& fd) {
    return std::filesystem::equivalent(fmt::format("/proc/{}/fd/{}", pid, fd), path, none);
  });
}

/// Through a mapping with no access, as a member has it, or through a descriptor.
bool keeps_lock(pid_t pid, const SliceDir& dir, const FileId& record) {
  const std::string_view name = base_name(dir_name(dir.membership_file()));
  return has_line_with(fmt::format("/proc/{}/maps", pid), " ---s ", fmt::format("/{}/record", name)) ||
         has_locked(pid, record);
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
  for (const pid_t pid : unexplained.empty() ? std::vector<pid_t>() : other_pids()) {
    const std::optional<Process> process = look_up(pid);
    if (!process || std::ranges::binary_search(signed_by, pid)) continue;
    const bool open_to_us = std::ifstream(fmt::format("/proc/{}/maps", pid)).is_open();
    if (open_to_us ? keeps_lock(pid, dir, {record.st_dev, record.st_ino})
                   : process->user == record.st_uid && unexplained.contains(pid))
      found.push_back(process->member);
  }
  std::ranges::sort(found, {}, &Member::pid);
  return found;
}

bool has_locked(pid_t pid, const FileId& file) {
  return std::ranges::any_of(names_in(fmt::format("/proc/{}/fdinfo", pid), ""), [&](const std::string& fd) {
    struct stat status {};
    return has_line_with(fmt::format("/proc/{}/fdinfo/{}", pid, fd), "OFDLCK", fmt::format(":{} ", file.inode)) &&
           stat(fmt::format("/proc/{}/fd/{}", pid, fd).c_str(), &status) == 0 &&
           FileId{status.st_dev, status.st_ino} == file;
  });
}

File open_process(pid_t pid) { return File(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))); }

bool signal_process(const File& process, int signal) {
  return syscall(SYS_pidfd_send_signal, process.fd(), signal, nullptr, 0) == 0;
}

size_t signal_those(const std::function<bool(pid_t)>& is_wanted, int signal) {
  size_t count = 0;
  for (const pid_t pid : other_pids()) {
    // If the PID has passed to another process by the time of the test, the signal goes to the first, and fails.
    const File process = open_process(pid);
    const bool old_kernel = !process && errno == ENOSYS;
    if ((!process && !old_kernel) || !is_wanted(pid)) continue;
    const auto send = [&](int number) { return old_kernel ? kill(pid, number) == 0 : signal_process(process, number); };
    if (send(signal)) ++count;
    send(SIGCONT);
  }
  return count;
}

size_t signal_members(const SliceDir& dir, const FileId& record, int signal,
                      const std::function<bool(const Member&)>& is_chosen) {
  // A slice inside another shares its record, and has its own bytes of it.
  const bool is_inner = dir.record() != dir.membership_file();
  const std::set<pid_t> locked = is_inner ? dir.all_members() : std::set<pid_t>();
  return signal_those(
      [&](pid_t pid) {
        if (!keeps_lock(pid, dir, record)) return false;
        if (!is_inner && !is_chosen) return true;
        const std::optional<Process> process = look_up(pid);
        if (!process) return false;
        const pid_t own_pid = process->member.own_pid;
        if (is_inner && !(locked.contains(own_pid) && (own_pid == pid || has_open(pid, dir.record())))) return false;
        return !is_chosen || is_chosen(process->member);
      },
      signal);
}

std::string command_of(pid_t pid) {
  std::ifstream file(fmt::format("/proc/{}/cmdline", pid));
  std::string command;
  for (std::string word; std::getline(file, word, '\0');) command += (command.empty() ? "" : " ") + word;
  return command;
}

}  // namespace gpuslice
