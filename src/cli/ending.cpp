#include "cli/ending.h"

#include <unistd.h>

#include <csignal>
#include <thread>

#include "admission/admission.h"
#include "cli/mps/daemon.h"
#include "state/members.h"

namespace gpuslice::cli {
namespace {

constexpr Duration kPoll = 20ms;
/// A killed process keeps its locks until the driver has freed its memory.
constexpr Duration kLongestExit = 30s;
constexpr Duration kPatienceForUnseen = 2s;
/// Each look reads all of /proc.
constexpr Duration kSlowPoll = 100ms;

void tell(pid_t pid, std::string_view notice) {
  const std::string line = fmt::format("gpuslice: {}\n", notice);
  const File errors = File::try_open_any(fmt::format("/proc/{}/fd/2", pid).c_str(), O_WRONLY | O_APPEND | O_NOCTTY);
  (void)!write(errors.fd(), line.data(), line.size());
}

}  // namespace

OpenSlice::OpenSlice(const SliceDir& its_dir)
    : dir(its_dir), record(File::open(dir.record(), O_RDWR)), membership(File::open(dir.membership_file(), O_RDONLY)) {}

bool OpenSlice::running() const {
  return dir.record() == dir.membership_file() ? membership.any_locked(0, INT64_MAX) : dir.running();
}

void OpenSlice::terminate_mps_clients() const {
  Record outermost;
  if (membership.read(writable_bytes_of(outermost)) != sizeof outermost || outermost.concurrent == 0) return;
  const MpsDaemon daemon(MpsDir(dir.state_dir(), membership.owner(), outermost.device_array.front().device));
  // A stopped client could not answer its server.
  const FileId id = FileId::of(membership.fd());
  signal_members(dir, id, SIGCONT);
  signal_members(dir, id, 0, [&](const Member& member) { return daemon.terminate(member.pid), false; });
}

bool OpenSlice::end(Ending why, Duration grace) const {
  admission::set_ending(record, why);
  const FileId id = FileId::of(membership.fd());
  terminate_mps_clients();
  const size_t asked = signal_members(dir, id, SIGTERM);
  for (const Time deadline = Clock::now() + grace; asked != 0 && running() && Clock::now() < deadline;)
    std::this_thread::sleep_for(kPoll);
  if (running()) terminate_mps_clients();
  const Time began = Clock::now();
  for (Time killed_at = began; running(); std::this_thread::sleep_for(kPoll)) {
    if (signal_members(dir, id, SIGKILL) != 0) killed_at = Clock::now();
    if (Clock::now() > std::min(killed_at + kPatienceForUnseen, began + kLongestExit)) return !running();
  }
  return true;
}

bool OpenSlice::end_only(const std::set<pid_t>& own_pids, Duration grace, std::string_view notice) const {
  const auto send = [&](int signal) {
    return signal_members(dir, FileId::of(membership.fd()), signal, [&](const Member& member) {
      if (!own_pids.contains(member.own_pid)) return false;
      if (signal == SIGTERM) tell(member.pid, notice);
      return true;
    });
  };
  const Time deadline = Clock::now() + grace;
  for (size_t left = send(SIGTERM); left != 0; left = send(Clock::now() < deadline ? 0 : SIGKILL)) {
    if (Clock::now() > deadline + kLongestExit) return false;
    std::this_thread::sleep_for(kSlowPoll);
  }
  return true;
}

}  // namespace gpuslice::cli
