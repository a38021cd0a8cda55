#include "swap/residency.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"

namespace gpuslice {
namespace {

using Part = ResidencyEntry::Part;

bool asks(const ResidencyEntry& entry) {
  return entry.is(ResidencyEntry::kWants) && (entry.is(ResidencyEntry::kFixed) || !entry.whole());
}

std::string_view describe(Obstacle obstacle) {
  switch (obstacle) {
    case Obstacle::kCapture: return "it is capturing a graph";
    case Obstacle::kWork: return "its work on the device does not end";
    case Obstacle::kHostMemory: return "the host has no memory for it";
    case Obstacle::kStopped: return "it is stopped";
    default: return "it is waiting for memory itself";
  }
}

}  // namespace

std::optional<ResidencyEntry> Residency::as_it_counts(Time now, ResidencyEntry row, bool alive) {
  const bool silent = std::chrono::abs(now - row.heartbeat) > kSilence;
  if (alive && !silent) return row;
  if (row.is(ResidencyEntry::kFixed) || (!alive && silent)) return std::nullopt;
  // The driver frees a dead process's memory a little after its lock ends, so that room is on its way.
  row.flags = 0;
  row.obstacle = alive ? Obstacle::kStopped : Obstacle::kNone;
  row.priority = Priority::kLow;
  row.last_active = kLongAgo;
  for (Part& part : row.part_array) part.taking = {};
  return row;
}

Duration Residency::turn_length() const {
  return std::clamp(input_.switch_cost * kTurnOverCost, kShortestTurn, kLongestTurn);
}

bool Residency::shares_a_device(const ResidencyEntry& other) const {
  return std::any_of(other.parts().begin(), other.parts().end(), [&](const Part& theirs) {
    const auto same = [&](const Part& ours) { return ours.device == theirs.device; };
    return std::any_of(entry_.parts().begin(), entry_.parts().end(), same);
  });
}

bool Residency::observe(Time now, std::span<const ResidencyEntry> others, const Input& input) {
  const bool was_waiting = input_.waiting && !input_.suspended;
  input_ = input;
  const bool waiting = input.waiting && !input.suspended;
  if (waiting && !was_waiting) waiting_since_ = progress_at_ = now;

  // Leaving costs a switch, so a pause shorter than one move is not idleness.
  const Duration linger = std::clamp<Duration>(input.switch_cost / 2, 100ms, 1s);
  entry_.last_active = waiting ? now : std::max(entry_.last_active, input.last_active);
  const bool wants = waiting || (!input.suspended && entry_.whole() && now - entry_.last_active < linger);
  advance_virtual_time(now, others, wants && !entry_.is(ResidencyEntry::kWants));
  entry_.set(ResidencyEntry::kWants, wants);
  entry_.heartbeat = observed_at_ = now;

  if (entry_.is(ResidencyEntry::kTurn) && entry_.whole() && !turn_ends_) turn_ends_ = now + turn_length();
  if (!wants || (turn_ends_ && now >= *turn_ends_)) entry_.set(ResidencyEntry::kTurn, false);
  if (!entry_.is(ResidencyEntry::kTurn)) {
    turn_ends_.reset();
    const Duration longest_wait = turn_length() * kOverdueTurns;
    const bool needs_turn = waiting && !entry_.whole();
    if (needs_turn && now - input.signalled_at < kSilence && now - hurried_at_ > longest_wait) hurried_at_ = now;
    entry_.set(ResidencyEntry::kOverdue,
               needs_turn && (now - waiting_since_ > longest_wait || hurried_at_ >= waiting_since_));
  }
  return asks(entry_) || (entry_.total(&Part::resident).count != 0 && std::any_of(others.begin(), others.end(), asks));
}

// Slices that are resident together divide the device's time by weight, so each one's time over its
// weight grows at one over the sum of their weights.
void Residency::advance_virtual_time(Time now, std::span<const ResidencyEntry> others, bool woke) {
  std::map<uint64_t, uint32_t> running{{entry_.slice, entry_.weight}};
  std::optional<double> least;
  std::optional<double> siblings;
  for (const ResidencyEntry& other : others) {
    if (!other.is(ResidencyEntry::kWants) || other.is(ResidencyEntry::kFixed) || !shares_a_device(other)) continue;
    if (other.slice == entry_.slice) {
      siblings = std::max(siblings.value_or(other.virtual_time), other.virtual_time);
    } else if (other.priority == entry_.priority) {
      least = std::min(least.value_or(other.virtual_time), other.virtual_time);
      if (other.whole()) running[other.slice] = other.weight;
    }
  }
  double& time = entry_.virtual_time;
  if (woke && siblings) {
    time = *siblings;
  } else if (woke && least) {  // no credit for having been idle, and no more debt than one turn's
    time = std::clamp(time, *least, *least + ratio(turn_length(), 1s) / entry_.weight);
  } else if (entry_.is(ResidencyEntry::kWants) && away_.count == 0) {
    double weights = 0;
    for (const auto& [slice, weight] : running) weights += weight;
    time += ratio(std::min(now - observed_at_, kSilence), 1s) / weights;
  }
}

Residency::Orders Residency::decide(Time now, std::vector<ResidencyEntry> others, std::span<const FreeMemory> free) {
  std::vector<ResidencyEntry> entries = std::move(others);
  entries.push_back(entry_);
  const std::vector<Verdict> verdicts = allot(entries, free);

  Orders orders{.verdict = verdicts.back()};
  bool room_is_coming = false;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!shares_a_device(entries[i])) continue;
    orders.contended |= asks(entries[i]);
    orders.crowded |= !entries[i].whole();
    orders.others_can_move |= entries[i].total(&Part::resident).count != 0 &&
                              (entries[i].slice != entry_.slice || entries[i].pid != entry_.pid);
    room_is_coming |= verdicts[i].stand_by || verdicts[i].move_out != Verdict{}.move_out;
  }
  if (room_is_coming) orders.keep_free = kHeadroom;
  if (input_.suspended) {
    orders.verdict = {};
    for (size_t i = 0; i < entry_.part_count; ++i) orders.verdict.move_out[i] = entry_.part_array[i].resident;
  }
  follow_turn(now, orders.verdict);
  orders.refusal = run_out_of_patience(now, orders.verdict, room_is_coming);
  orders.verdict.blocker = nullptr;  // it points into `entries`
  return orders;
}

void Residency::follow_turn(Time now, const Verdict& verdict) {
  if (entry_.is(ResidencyEntry::kFixed)) return;
  if (!verdict.admitted()) {
    entry_.set(ResidencyEntry::kTurn, false);
  } else if (verdict.standing == Verdict::Standing::kAdmitted && !entry_.whole() && !entry_.is(ResidencyEntry::kTurn)) {
    entry_.set(ResidencyEntry::kTurn, true);
    entry_.since = now;
  }
  if (!entry_.is(ResidencyEntry::kTurn)) turn_ends_.reset();
}

std::optional<std::string> Residency::run_out_of_patience(Time now, const Verdict& verdict, bool room_is_coming) {
  const Bytes away = entry_.total(&Part::away);
  const bool progress = std::exchange(away_, away) > away;
  if (!asks(entry_) || progress || verdict.standing == Verdict::Standing::kOut) progress_at_ = now;

  // An allocation that no move could help gets what a full card gives, once the dead have had time to leave.
  const bool hopeless = verdict.blocker == nullptr && (!verdict.admitted() || !room_is_coming);
  if (now - progress_at_ < (hopeless && input_.allocating ? kSilence : kPatience)) return std::nullopt;
  progress_at_ = now;
  if (verdict.blocker != nullptr) {
    return fmt::format("waited {} s for slice {} (process {}) to make room on the GPU, but {}", kPatience / 1s,
                       printable(verdict.blocker->name.data()), verdict.blocker->pid,
                       describe(verdict.blocker->obstacle));
  }
  return hopeless ? "the GPU is full of memory that cannot move; `gpuslice ps` and `nvidia-smi` show whose"
                  : fmt::format("waited {} s for swappable slices to make room on the GPU", kPatience / 1s);
}

void Residency::announce(Time now, size_t part, Bytes size) {
  entry_.part_array[part].taking = size;
  entry_.heartbeat = now;
  if (entry_.is(ResidencyEntry::kFixed)) entry_.since = now;
}

bool Residency::may_take(std::span<const ResidencyEntry> others, const FreeMemory& free, Bytes size) const {
  const bool fixed = entry_.is(ResidencyEntry::kFixed);
  for (const ResidencyEntry& other : others) {
    // Fixed entries never withdraw, so among themselves they go in order of arrival.
    if (!fixed || !other.is(ResidencyEntry::kFixed) || other.since <= entry_.since)
      size += other.on(free.device, &Part::taking);
    if (!fixed && !entry_.is(ResidencyEntry::kTurn) && other.is(ResidencyEntry::kTurn))
      size += other.on(free.device, &Part::away);
  }
  return size <= free.bytes;
}

}  // namespace gpuslice
