#include "admission/waiting.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace gpuslice::admission {
namespace {

/// The first waiter looks this often, or less often if that would take more than a part of its time.
constexpr Duration kPoll = 80ms;
constexpr Duration kLongestPoll = 160ms;
constexpr int kPollSpacing = 150;
/// It reads all waiters' files again after this many times as long as that takes.
constexpr int kReadingSpacing = 400;
/// The others sleep for longer the further back they are. A user's first sleeps little, since another user may stop or
/// kill a whole sweep ahead of it.
constexpr Duration kLongestSleep = 30s;
constexpr Duration kLongestSleepOfUsersFirst = 1s;
/// How many are told when they have moved up, so that they sleep for less.
constexpr size_t kToldOfMoves = 2;

WaiterHead head_of(const Request& request, const std::string& name) {
  WaiterHead head{.terms = request,
                  .pid_namespace = own_pid_namespace(),
                  .pid = getpid(),
                  .candidate_count = static_cast<uint32_t>(request.candidates.size())};
  name.copy(head.name.data(), kMaxNameLength);
  return head;
}

bool are_rivals(const Request& a, const Request& b) {
  const auto hardware = [](const Candidate& candidate) { return candidate.device.hardware(); };
  return a.parent == b.parent && a.id != b.id && std::ranges::equal(a.candidates, b.candidates, {}, hardware, hardware);
}

}  // namespace

void wake_first_waiters(const std::string& state_dir) {
  std::vector<Request> woken;
  for (const Waiter& waiter : read_waiters(state_dir)) {
    const auto is_rival = [&](const Request& first) { return are_rivals(first, waiter.request()); };
    if (std::ranges::any_of(woken, is_rival) || waiter.stopped()) continue;
    waiter.wake();
    woken.push_back(waiter.request());
  }
}

PlaceInQueue::PlaceInQueue(std::string state_dir, const Request& request, const std::string& name,
                           devices::MemoryGauge& gauge)
    : state_dir_(std::move(state_dir)),
      request_(request),
      gauge_(gauge),
      head_(head_of(request, name)),
      posting_(state_dir_, kWaiterPrefix, contents(Clock::now())),
      wake_futex_(posting_.file(), sizeof(uint32_t), PROT_READ) {}

std::span<const std::byte> PlaceInQueue::contents(Time due) {
  head_.due = due;
  const std::span<const std::byte> candidates = std::as_bytes(std::span(request_.candidates));
  contents_.resize(sizeof head_ + candidates.size());
  std::ranges::copy(candidates, std::ranges::copy(bytes_of(head_), contents_.begin()).out);
  return contents_;
}

bool PlaceInQueue::sleep(Duration length, Time deadline) {
  const Time now = Clock::now();
  if (now >= deadline) return true;
  length = std::min(length, deadline - now);
  if (posting_.write(contents(now + length))) wake_futex_ = Mapping(posting_.file(), sizeof(uint32_t), PROT_READ);
  uint32_t word = 0;
  std::memcpy(&word, &head_, sizeof word);
  return futex_wait(wake_futex_.as<void>(), word, length);
}

void PlaceInQueue::wait(Time deadline) {
  const Time began = Clock::now();
  std::vector<Waiter> waiters = read_waiters(state_dir_);
  const Duration reading = Clock::now() - began;
  std::vector<const Waiter*> ahead;
  for (const Waiter& waiter : waiters) {
    if (are_rivals(waiter.request(), request_) && waiter.request().is_before(request_)) ahead.push_back(&waiter);
  }
  while (!ahead.empty() && ahead.back()->stopped()) ahead.pop_back();
  if (ahead.empty()) return lead(waiters, reading, deadline);

  leads_ = false;
  const std::string path = ahead.back()->path();
  const bool users_first = std::ranges::count(ahead, request_.user, &Waiter::user) == 0;
  const auto place = static_cast<Duration::rep>(ahead.size());
  waiters = std::vector<Waiter>();
  gauge_.rest();
  follow(path, std::min(kPoll * place * place, users_first ? kLongestSleepOfUsersFirst : kLongestSleep), deadline);
}

void PlaceInQueue::follow(const std::string& path, Duration period, Time deadline) {
  while (!sleep(period, deadline)) {
    const std::optional<Waiter> before = Waiter::read(path);
    if (!before || before->stopped()) return;
  }
}

void PlaceInQueue::lead(const std::vector<Waiter>& waiters, Duration reading, Time deadline) {
  if (!std::exchange(leads_, true)) wake_followers(waiters);
  const Time stale_at = Clock::now() + reading * kReadingSpacing;
  // A slice that starts later makes no room, so the directory need not be listed again.
  const std::vector<SliceDir> dirs = SliceDir::all_in(state_dir_);
  while (!sleep(std::max(next_poll_ - Clock::now(), Duration{}), deadline)) {
    const Time began = Clock::now();
    const Waiter* next = first_to_start(waiters, dirs);
    next_poll_ = Clock::now() + std::clamp((Clock::now() - began) * kPollSpacing, kPoll, kLongestPoll);
    if (next != nullptr && next->request().id != request_.id) next->wake();
    if (next != nullptr || began > stale_at) return;
  }
}

const Waiter* PlaceInQueue::first_to_start(std::span<const Waiter> waiters, std::span<const SliceDir> dirs) const {
  Listing listing;
  listing.make_room(dirs.size());
  for (const SliceDir& dir : dirs) listing.add(dir);
  UnreservedUse use(std::ref(gauge_));
  const Waiter* found = nullptr;
  foresee(waiters, listing.slices, use, [&](const Waiter& waiter, Room&, const Outcome& outcome) {
    if (!outcome.chosen.empty() && !waiter.request().is_before(request_) && !waiter.stopped()) found = &waiter;
    return found == nullptr;
  });
  return found;
}

void PlaceInQueue::wake_followers(const std::vector<Waiter>& waiters) const {
  size_t told = 0;
  for (const Waiter& waiter : waiters) {
    if (told == kToldOfMoves) return;
    if (!are_rivals(waiter.request(), request_) || waiter.request().is_before(request_) || waiter.stopped()) continue;
    waiter.wake();
    ++told;
  }
}

void PlaceInQueue::hand_on() {
  posting_.remove();
  const std::vector<Waiter> waiters = read_waiters(state_dir_);
  if (waiters.empty()) return;
  if (const Waiter* next = first_to_start(waiters, SliceDir::all_in(state_dir_))) next->wake();
  wake_followers(waiters);
}

}  // namespace gpuslice::admission
