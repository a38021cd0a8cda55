// How much work a queue has in flight, in time. Launches say nothing of their length, so it is learned.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "sched/tunables.h"

namespace gpuslice::sched {

/// Equal for launches that should take about as long: the same code, on a similar amount of data.
enum class WorkKey : uint64_t {};

inline WorkKey work_key(const void* code, uint64_t size) {
  const uint64_t mixed = (reinterpret_cast<uintptr_t>(code) * 64 + std::bit_width(size) + 1) * 0x9e3779b97f4a7c15;
  return WorkKey{(mixed ^ (mixed >> 32)) * 0xff51afd7ed558ccd};
}

class CostTable {
 public:
  /// These may run beside `learn`; at worst they then give another key's cost.
  [[nodiscard]] bool knows(WorkKey key) const { return entries_[index(key)].key == key; }
  [[nodiscard]] Duration cost(WorkKey key) const {
    return knows(key) ? entries_[index(key)].cost.load() : kUnknownCost;
  }
  void learn(WorkKey key, Duration cost);

 private:
  struct Entry {
    std::atomic<WorkKey> key;
    std::atomic<Duration> cost;
  };
  static constexpr int kBits = 13;
  static size_t index(WorkKey key) { return static_cast<uint64_t>(key) >> (64 - kBits); }

  std::array<Entry, size_t{1} << kBits> entries_;
};

/// Launches are grouped in batches, and a marker in the queue ends each. Estimates only pace the
/// launches; what a slice is charged is measured.
class Backlog {
 public:
  /// Batches in flight, and so markers that a queue needs.
  static constexpr size_t kBatches = 32;

  /// Returns what the launch is expected to cost.
  Duration add(Time now, WorkKey key, const CostTable& costs);
  /// For work that went straight to the driver: it counts as a lot until it is done.
  void add_unseen(Time now);

  /// Whether the newest batch should now get its marker, in slot `open_slot()`, and then `close()`.
  [[nodiscard]] bool should_close(Duration max_in_flight) const;
  [[nodiscard]] size_t open_slot() const { return (first_ + closed_) % kBatches; }
  void close();

  [[nodiscard]] size_t closed() const { return closed_; }
  [[nodiscard]] size_t slot(size_t nth) const { return (first_ + nth) % kBatches; }
  /// The first `finished` batches are done; `share` of the time since the last call was this queue's.
  void advance(Time now, size_t finished, double share, CostTable& costs);
  /// Something else is delaying the work in flight, so its length teaches nothing about known work.
  void note_disturbed();
  /// The queue was found empty.
  void drain(Time now, double share, CostTable& costs);

  [[nodiscard]] Duration remaining() const;
  /// The longest that its work may take.
  [[nodiscard]] Duration longest() const;
  [[nodiscard]] bool empty() const { return closed_ == 0 && batch(0).predicted == Duration{}; }
  /// Whether `remaining` rests on work whose cost is not known yet.
  [[nodiscard]] bool guessing() const;

 private:
  struct Batch {
    struct Kind {
      WorkKey key{};
      Duration cost{};
    };
    std::array<Kind, 24> kinds;
    size_t kind_count = 0;
    Duration predicted{};
    Duration spent{};
    bool guessed = false;
    bool unseen = false;
    bool disturbed = false;

    void clear();
  };

  Batch& batch(size_t nth) { return batches_[slot(nth)]; }
  [[nodiscard]] const Batch& batch(size_t nth) const { return batches_[slot(nth)]; }

  std::array<Batch, kBatches> batches_;
  size_t first_ = 0;
  size_t closed_ = 0;
  Time advanced_ = kLongAgo;
};

}  // namespace gpuslice::sched
