#include "admission/queue.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/error.h"

namespace gpuslice::admission {
namespace {

/// How late a waiter may be on a busy machine, and the longest that it may promise to sleep.
constexpr Duration kGrace = 1s;
constexpr Duration kLongestPromise = 1min;

bool is_halted(pid_t pid) {
  std::array<char, 128> text{};
  const File file = File::try_open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY);
  const std::string_view status(text.data(), file.read(writable_bytes_of(text)));
  const size_t state = status.rfind(") ");
  return state != std::string_view::npos && status.find_first_of("Tt", state) == state + 2;
}

/// The IDs of waiters that have become slices or claims.
std::set<uint64_t> admitted(std::span<const Waiter> waiters, std::span<const LiveSlice> slices) {
  std::set<uint64_t> ids;
  for (const LiveSlice& slice : slices.first(waiters.empty() ? 0 : slices.size())) ids.insert(slice.record.id);
  return ids;
}

}  // namespace

uint64_t own_pid_namespace() {
  static const uint64_t inode = [] {
    struct stat status {};
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
  }();
  return inode;
}

std::optional<Waiter> Waiter::read(const std::string& path) {
  const File file = open_posting(path);
  Waiter waiter;
  WaiterHead& head = waiter.head_;
  if (file.read(writable_bytes_of(head)) != sizeof head || head.tag != WaiterHead::kTag || head.name.back() != '\0' ||
      head.candidate_count == 0 || head.candidate_count > Request::kMostCandidates ||
      head.terms.minimum > kMostMinimums || head.terms.arrived < kLongAgo)
    return std::nullopt;
  waiter.request_ = {head.terms, std::vector<Candidate>(head.candidate_count)};
  const std::span<std::byte> candidates = std::as_writable_bytes(std::span(waiter.request_.candidates));
  if (file.read(candidates, sizeof head) != candidates.size()) return std::nullopt;
  const Time now = Clock::now();
  waiter.overdue_ = head.due < now - kGrace || head.due > now + kLongestPromise;
  waiter.path_ = path;
  return waiter;
}

std::optional<pid_t> Waiter::pid() const {
  return head_.pid_namespace == own_pid_namespace() ? std::optional(head_.pid) : std::nullopt;
}

bool Waiter::stopped() const {
  if (!stopped_) stopped_ = overdue_ || (pid() && is_halted(head_.pid));
  return *stopped_;
}

void Waiter::wake() const {
  if (const File file = open_posting(path_)) futex_wake(Mapping(file, sizeof(uint32_t), PROT_READ).as<void>());
}

std::vector<Waiter> read_waiters(const std::string& state_dir) {
  return read_waiters(state_dir, names_in(state_dir, kWaiterPrefix));
}

std::vector<Waiter> read_waiters(const std::string& state_dir, std::span<const std::string> names) {
  std::vector<Waiter> waiters;
  for (const std::string& name : names) {
    if (!name.starts_with(kWaiterPrefix)) continue;
    if (auto waiter = Waiter::read(fmt::format("{}/{}", state_dir, name))) waiters.push_back(std::move(*waiter));
  }
  std::ranges::sort(waiters, [](const Waiter& a, const Waiter& b) { return a.request().is_before(b.request()); });
  return waiters;
}

Room room_after(std::span<const Waiter> waiters, const Request& request, std::span<const LiveSlice> slices,
                UnreservedUse& use) {
  Room room(slices, request.parent, use);
  const std::set<uint64_t> gone = admitted(waiters, slices);
  for (const Waiter& waiter : waiters) {
    const Request& other = waiter.request();
    if (other.parent == request.parent && other.is_before(request) && !gone.contains(other.id))
      room.queue(other, [&waiter] { return waiter.stopped(); });
  }
  return room;
}

void foresee(std::span<const Waiter> waiters, std::span<const LiveSlice> slices, UnreservedUse& use,
             const std::function<bool(const Waiter&, Room&, const Outcome&)>& visit) {
  std::map<uint64_t, Room> rooms;
  const std::set<uint64_t> gone = admitted(waiters, slices);
  for (const Waiter& waiter : waiters) {
    const Request& request = waiter.request();
    if (gone.contains(request.id)) continue;
    Room& room = rooms.try_emplace(request.parent, slices, request.parent, use).first->second;
    if (!visit(waiter, room, room.queue(request, [&waiter] { return waiter.stopped(); }))) return;
  }
}

}  // namespace gpuslice::admission
