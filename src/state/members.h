// A slice's processes, by the PIDs that the caller knows. Its locks name them only as their own namespaces do.
#pragma once

#include <functional>
#include <map>

#include "base/kept_file.h"
#include "state/slice_dir.h"

namespace gpuslice {

struct Member {
  pid_t pid = 0;
  /// As the process itself, and its account in the ledger, number it.
  pid_t own_pid = 0;
};

/// Reads /proc/locks once, so it serves one listing.
class MemberFinder {
 public:
  MemberFinder();

  /// With those of slices inside it, in order of PID. Those that the caller's namespace does not have are left out.
  [[nodiscard]] std::vector<Member> members(const SliceDir& dir) const;
  /// The processes that have signed the file; see File::sign.
  [[nodiscard]] std::vector<pid_t> signers(ino_t inode) const;

 private:
  std::multimap<ino_t, pid_t> signers_;
};

/// Whether the process has a byte of the file locked, through a descriptor.
bool has_locked(pid_t pid, const FileId& file);
/// It becomes readable when the process ends. Empty before Linux 5.3.
File open_process(pid_t pid);
bool signal_process(const File& process, int signal);

/// These wake a process that is stopped, spare the caller, and return how many they signalled. A PID that has been
/// given to another process is never signalled.
size_t signal_those(const std::function<bool(pid_t)>& is_wanted, int signal);
/// `record` is the slice's membership file. `is_chosen` is asked about each member, just before its signal.
size_t signal_members(const SliceDir& dir, const FileId& record, int signal,
                      const std::function<bool(const Member&)>& is_chosen = {});

/// With spaces between its words; empty if it has ended.
std::string command_of(pid_t pid);

}  // namespace gpuslice
