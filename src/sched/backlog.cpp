#include "sched/backlog.h"

#include <algorithm>

namespace gpuslice::sched {

void CostTable::learn(WorkKey key, Duration cost) {
  Entry& entry = entries_[index(key)];
  cost = std::clamp(cost, kMinCost, kMaxCost);
  const Duration before = knows(key) ? entry.cost.load() : cost;
  entry.cost.store(before + (cost - before) / 4, std::memory_order_relaxed);
  entry.key.store(key, std::memory_order_release);
}

void Backlog::Batch::clear() {
  kind_count = 0;
  predicted = spent = {};
  guessed = unseen = disturbed = false;
}

Duration Backlog::add(Time now, WorkKey key, const CostTable& costs) {
  if (empty()) advanced_ = now;
  Batch& open = batch(closed_);
  const Duration cost = costs.cost(key);
  open.predicted += cost;
  open.guessed |= !costs.knows(key);
  auto* const end = open.kinds.begin() + open.kind_count;
  const bool listed = std::any_of(open.kinds.begin(), end, [&](const Batch::Kind& kind) { return kind.key == key; });
  if (!listed && open.kind_count < open.kinds.size()) open.kinds[open.kind_count++] = {key, cost};
  return cost;
}

void Backlog::add_unseen(Time now) {
  if (empty()) advanced_ = now;
  Batch& open = batch(closed_);
  open.predicted += kUnseenCost;
  open.guessed = open.unseen = true;
}

bool Backlog::should_close(Duration max_in_flight) const {
  const Batch& open = batch(closed_);
  return closed_ + 1 < kBatches && open.predicted > Duration{} &&
         (open.unseen || open.predicted >= std::min(max_in_flight / 2, kLongestBatch) ||
          (open.guessed && open.predicted >= kUnknownCost) || open.kind_count == open.kinds.size());
}

void Backlog::close() { ++closed_; }

void Backlog::advance(Time now, size_t finished, double share, CostTable& costs) {
  const Duration elapsed = scale(now - advanced_, share);
  advanced_ = now;
  if (finished == 0) {
    if (!empty()) batch(0).spent += elapsed;
    return;
  }
  // The time is divided as predicted. What follows the finished batches, be it work or idleness, is
  // taken to be half as long as one of them.
  const auto expected = [](const Batch& b) { return std::max(b.predicted - b.spent, b.predicted / 8); };
  Duration total{};
  for (size_t nth = 0; nth < finished; ++nth) total += expected(batch(nth));
  const Duration after = total / (2 * static_cast<int>(finished));
  const double pace = ratio(elapsed, total + after);

  for (size_t nth = 0; nth < finished; ++nth) {
    Batch& done = batch(nth);
    const double error = ratio(done.spent + scale(expected(done), pace), done.predicted);
    for (size_t i = 0; i < done.kind_count && !done.unseen; ++i) {
      if (done.disturbed && error > 1 && costs.knows(done.kinds[i].key)) continue;
      costs.learn(done.kinds[i].key, scale(done.kinds[i].cost, error));
    }
    done.clear();
  }
  first_ = slot(finished);
  closed_ -= std::min(finished, closed_);
  if (!empty()) batch(0).spent += scale(after, pace);
}

void Backlog::note_disturbed() {
  for (size_t nth = 0; nth <= closed_; ++nth) batch(nth).disturbed = batch(nth).predicted > Duration{};
}

void Backlog::drain(Time now, double share, CostTable& costs) {
  advance(now, closed_ + (batch(closed_).predicted == Duration{} ? 0 : 1), share, costs);
}

Duration Backlog::remaining() const {
  if (closed_ + 1 == kBatches) return kForever;
  // Near its estimate, work may end at any moment. Past it, it is expected to go on for as long again.
  const Batch& head = batch(0);
  const Duration doubt = closed_ <= 1 && head.predicted > kLongKernel ? head.predicted / 8 : Duration{};
  Duration total =
      head.unseen ? head.predicted : std::max(std::chrono::abs(head.predicted - head.spent) - doubt, Duration{});
  for (size_t nth = 1; nth <= closed_; ++nth) total += batch(nth).predicted;
  return total;
}

Duration Backlog::longest() const {
  Duration total{};
  for (size_t nth = 0; nth <= closed_; ++nth) {
    const Batch& each = batch(nth);
    // Estimates stop at kMaxCost, so one near it says only that the work is long.
    total += each.guessed || each.predicted > kMaxCost / 2 ? std::max(each.predicted, kLeastPatience) : each.predicted;
  }
  return total;
}

bool Backlog::guessing() const {
  for (size_t nth = 0; nth <= closed_; ++nth) {
    if (batch(nth).guessed) return true;
  }
  return false;
}

}  // namespace gpuslice::sched
