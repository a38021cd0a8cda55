// The commands that wait for room, in order of arrival. Each has a file.
#pragma once

#include "admission/posting.h"
#include "admission/room.h"

namespace gpuslice::admission {

/// The start of a waiter's file. Its candidates follow.
struct WaiterHead {
  static constexpr FormatTag kTag{{"gpuslice-wt"}, 2};

  FormatTag tag = kTag;
  /// It will have written the file again by then, unless it is stopped.
  Time due;
  Terms terms;
  uint64_t pid_namespace = 0;
  pid_t pid = 0;
  uint32_t candidate_count = 0;
  std::array<char, kMaxNameLength + 1> name{};
};

class Waiter {
 public:
  /// Nothing if it has gone, or its file is damaged.
  static std::optional<Waiter> read(const std::string& path);

  [[nodiscard]] const Request& request() const { return request_; }
  [[nodiscard]] std::string name() const { return head_.name.data(); }
  [[nodiscard]] uid_t user() const { return request_.user; }
  [[nodiscard]] const std::string& path() const { return path_; }
  /// If it is in this process's PID namespace.
  [[nodiscard]] std::optional<pid_t> pid() const;
  /// By a signal, a debugger or a freezer, or blocked on its output. The answer is kept.
  [[nodiscard]] bool stopped() const;
  void wake() const;

 private:
  std::string path_;
  WaiterHead head_;
  Request request_;
  bool overdue_ = false;
  mutable std::optional<bool> stopped_;
};

/// In order of arrival.
std::vector<Waiter> read_waiters(const std::string& state_dir);
/// The same, of those that are among these names in the directory.
std::vector<Waiter> read_waiters(const std::string& state_dir, std::span<const std::string> names);

/// The room for `request`, after the waiters that came before it. `slices` may already have some of them.
Room room_after(std::span<const Waiter> waiters, const Request& request, std::span<const LiveSlice> slices,
                UnreservedUse& use);

/// Calls `visit` with each waiter's prospects, in order, until it returns false.
void foresee(std::span<const Waiter> waiters, std::span<const LiveSlice> slices, UnreservedUse& use,
             const std::function<bool(const Waiter&, Room&, const Outcome&)>& visit);

uint64_t own_pid_namespace();

}  // namespace gpuslice::admission
