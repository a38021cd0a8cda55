// The residency policy for one process: a pure state machine, with the clock as an argument. It keeps
// the process's entry up to date, and turns the allotment into orders.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "swap/allotment.h"

namespace gpuslice {

class Residency {
 public:
  /// A process that has not spoken for this long is stopped, or, if dead, has given its memory back.
  static constexpr Duration kSilence = 2s;
  /// How long a call waits for room that is not coming.
  static constexpr Duration kPatience = 30s;
  /// A turn lasts this many times the cost of a switch, within bounds.
  static constexpr int kTurnOverCost = 20;
  static constexpr Duration kShortestTurn = 500ms;
  static constexpr Duration kLongestTurn = 30s;
  /// After waiting this many of its own turns, a slice gets one. So it does after a signal, at most as often.
  static constexpr int kOverdueTurns = 19;

  /// `entry` gives the slice, the process and the devices.
  explicit Residency(const ResidencyEntry& entry) : entry_(entry) {}

  struct Input {
    /// A call is waiting for memory.
    bool waiting = false;
    /// Nothing that is away has contents, so the wait is for a new allocation.
    bool allocating = false;
    bool suspended = false;
    Time last_active = kLongAgo;
    Time signalled_at = kLongAgo;
    /// What moving out and in again last took.
    Duration switch_cost{};
  };

  struct Orders {
    Verdict verdict;
    /// What to leave free when bringing memory in.
    Bytes keep_free;
    /// Someone is waiting, so the entries should be looked at again soon.
    bool contended = false;
    /// Some memory on our devices is away, so ours may be wanted soon.
    bool crowded = false;
    /// Someone else has movable memory on our devices.
    bool others_can_move = false;
    /// The waiting calls are to fail, for this reason.
    std::optional<std::string> refusal;
  };

  /// The caller keeps the parts, the weight, the priority and the obstacle current.
  ResidencyEntry& entry() { return entry_; }

  /// Brings the entry up to date. Returns whether `decide` needs to know what is free.
  bool observe(Time now, std::span<const ResidencyEntry> others, const Input& input);
  Orders decide(Time now, std::vector<ResidencyEntry> others, std::span<const FreeMemory> free);

  void announce(Time now, size_t part, Bytes size);
  /// Whether `size` may be allocated now. Publish the announcement before reading the entries, and read
  /// what is free last: then, of two who do so at once, at least one sees the other.
  [[nodiscard]] bool may_take(std::span<const ResidencyEntry> others, const FreeMemory& free, Bytes size) const;

  /// How another's row counts; nothing if it does not.
  static std::optional<ResidencyEntry> as_it_counts(Time now, ResidencyEntry row, bool alive);

  [[nodiscard]] Duration turn_length() const;

 private:
  [[nodiscard]] bool shares_a_device(const ResidencyEntry& other) const;
  void advance_virtual_time(Time now, std::span<const ResidencyEntry> others, bool woke);
  void follow_turn(Time now, const Verdict& verdict);
  std::optional<std::string> run_out_of_patience(Time now, const Verdict& verdict, bool room_is_coming);

  ResidencyEntry entry_;
  Input input_;
  Time observed_at_ = kLongAgo;
  Time waiting_since_ = kLongAgo;
  Time hurried_at_ = kLongAgo;
  Time progress_at_ = kLongAgo;
  Bytes away_;
  /// Unset while the turn's memory is still coming in.
  std::optional<Time> turn_ends_;
};

}  // namespace gpuslice
