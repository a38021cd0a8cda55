#include "swap/allotment.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace gpuslice {
namespace {

using Standing = Verdict::Standing;
using Part = ResidencyEntry::Part;

/// A slice's processes that want their devices come in together. A fixed entry is a party by itself.
struct Party {
  std::vector<size_t> members;
  ResidencyEntry summary;

  [[nodiscard]] auto rank() const {
    const bool fixed = summary.is(ResidencyEntry::kFixed);
    const bool by_arrival = fixed || summary.is(ResidencyEntry::kTurn);
    const int level = summary.is(ResidencyEntry::kOverdue) ? 3 : static_cast<int>(summary.priority);
    // A process that is capturing cannot leave until it has what it asks for.
    return std::tuple(!fixed, summary.obstacle != Obstacle::kCapture, fixed ? 0 : -level, !by_arrival,
                      by_arrival ? summary.since : kLongAgo, summary.virtual_time, summary.slice);
  }

  void add(size_t index, const ResidencyEntry& entry) {
    if (members.empty()) summary = entry;
    members.push_back(index);
    if (entry.is(ResidencyEntry::kTurn) && (!summary.is(ResidencyEntry::kTurn) || entry.since < summary.since))
      summary.since = entry.since;
    summary.flags |= entry.flags;
    summary.virtual_time = std::max(summary.virtual_time, entry.virtual_time);
    if (entry.obstacle == Obstacle::kCapture) summary.obstacle = entry.obstacle;
  }
};

struct Books {
  Uuid device;
  Bytes free;
  /// Free, or held by those who can move.
  Bytes pool;
  /// Of the pool, what has not been given out.
  Bytes left;
  /// What those who are admitted have yet to take.
  Bytes demand;
  /// Of that, what is being allocated at this instant, and so may be missing from `free` already.
  Bytes in_doubt;
  bool occupied = false;
  bool someone_passed_over = false;
};

class Allotment {
 public:
  Allotment(std::span<const ResidencyEntry> entries, std::span<const FreeMemory> free)
      : entries_(entries), verdicts_(entries.size()), place_(entries.size(), entries.size()), stuck_(entries.size()) {
    for (size_t i = 0; i < entries.size(); ++i) stuck_[i] = entries[i].obstacle != Obstacle::kNone;
    for (const ResidencyEntry& entry : entries) {
      // It waits inside the driver, where its own memory cannot be moved.
      for (size_t i = 0; entry.is(ResidencyEntry::kFixed) && i < entries.size(); ++i) {
        if (same_process(entry, entries[i])) stuck_[i] = true;
      }
    }
    for (const FreeMemory& entry : free) {
      Bytes pool = entry.bytes;
      for (size_t i = 0; i < entries.size(); ++i) pool += movable(i, entry.device);
      books_.push_back({entry.device, entry.bytes, pool, pool});
    }
  }

  std::vector<Verdict> settle() && {
    size_t place = 0;
    for (const Party& party : parties()) {
      consider(party);
      for (const size_t member : party.members) place_[member] = place;
      ++place;
    }
    make_room();
    return std::move(verdicts_);
  }

 private:
  static bool same_process(const ResidencyEntry& a, const ResidencyEntry& b) {
    return a.slice == b.slice && a.pid == b.pid;
  }

  [[nodiscard]] Bytes movable(size_t index, const Uuid& device) const {
    return stuck_[index] ? Bytes{} : entries_[index].on(device, &Part::resident);
  }

  [[nodiscard]] Bytes need(const Party& party, const Uuid& device) const {
    Bytes sum;
    for (const size_t i : party.members)
      sum += entries_[i].on(device, entries_[i].is(ResidencyEntry::kFixed) ? &Part::taking : &Part::away);
    return sum;
  }

  [[nodiscard]] Bytes size(const Party& party, const Uuid& device) const {
    Bytes sum = need(party, device);
    for (const size_t i : party.members) sum += movable(i, device);
    return sum;
  }

  [[nodiscard]] std::vector<Party> parties() const {
    std::vector<Party> all;
    std::map<uint64_t, size_t> by_slice;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const ResidencyEntry& entry = entries_[i];
      if (!entry.is(ResidencyEntry::kWants)) continue;
      const size_t index =
          entry.is(ResidencyEntry::kFixed) ? all.size() : by_slice.emplace(entry.slice, all.size()).first->second;
      if (index == all.size()) all.emplace_back();
      all[index].add(i, entry);
    }
    std::stable_sort(all.begin(), all.end(), [](const Party& a, const Party& b) { return a.rank() < b.rank(); });
    return all;
  }

  void consider(const Party& party) {
    const bool fixed = party.summary.is(ResidencyEntry::kFixed);
    Standing standing = Standing::kAdmitted;
    for (const Books& books : books_) {
      const Bytes whole = size(party, books.device);
      if (whole > books.pool) return block(party, books, whole - books.pool);
      if (whole.count == 0 || standing == Standing::kOut) continue;
      if (books.someone_passed_over) standing = Standing::kInGap;
      // In a gap, nobody is moved for it: else small slices could keep a large one out for good.
      const Bytes wanted = need(party, books.device);
      const bool displaces = wanted.count != 0 && wanted + books.demand + kHeadroom > books.free;
      if (whole + (books.occupied ? kHeadroom : Bytes{}) > books.left || (books.someone_passed_over && displaces))
        standing = Standing::kOut;
    }
    for (const size_t member : party.members) verdicts_[member].standing = standing;
    for (Books& books : books_) {
      const Bytes whole = size(party, books.device);
      if (standing == Standing::kOut) {
        books.someone_passed_over |= need(party, books.device).count != 0;
        continue;
      }
      books.left = books.left - whole;
      books.demand += need(party, books.device);
      for (const size_t i : party.members)
        books.in_doubt +=
            std::min(entries_[i].on(books.device, &Part::taking), entries_[i].on(books.device, &Part::away));
      books.occupied |= !fixed && whole.count != 0;
      if (fixed) books.pool = books.left;
    }
  }

  /// Those who are in the way are still asked to move, so that they do once they can.
  void block(const Party& party, const Books& books, Bytes shortfall) {
    std::vector<size_t> in_the_way;
    Bytes held;
    for (size_t i = 0; i < entries_.size() && held < shortfall; ++i) {
      const Bytes resident = entries_[i].on(books.device, &Part::resident);
      const auto ours = [&](size_t member) { return same_process(entries_[member], entries_[i]); };
      if (!stuck_[i] || resident.count == 0 || std::any_of(party.members.begin(), party.members.end(), ours)) continue;
      in_the_way.push_back(i);
      held += resident;
    }
    if (held < shortfall) in_the_way.clear();
    for (const size_t member : party.members) {
      verdicts_[member].standing = Standing::kBlocked;
      verdicts_[member].blocker = in_the_way.empty() ? nullptr : &entries_[in_the_way.front()];
    }
    for (const size_t i : in_the_way) shortfall = shortfall - ask(i, books.device, shortfall);
  }

  void make_room() {
    std::vector<size_t> order(entries_.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](size_t i) { return stuck_[i] || verdicts_[i].admitted(); });
    const auto rank = [&](size_t i) {
      const ResidencyEntry& entry = entries_[i];
      return std::tuple(entry.is(ResidencyEntry::kWants), entry.whole(), entry.priority, entries_.size() - place_[i],
                        entry.last_active, entry.slice, entry.pid);
    };
    std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return rank(a) < rank(b); });
    for (const Books& books : books_) {
      Bytes deficit = books.demand.count != 0 ? books.demand + kHeadroom - books.free : Bytes{};
      for (const size_t i : order) {
        const Bytes resident = entries_[i].on(books.device, &Part::resident);
        verdicts_[i].stand_by |= ask(i, books.device, deficit - books.in_doubt) < std::min(deficit, resident);
        deficit = deficit - resident;
      }
    }
  }

  Bytes ask(size_t index, const Uuid& device, Bytes most) {
    const std::span<const Part> parts = entries_[index].parts();
    for (size_t part = 0; part < parts.size(); ++part) {
      if (parts[part].device != device) continue;
      Bytes& asked = verdicts_[index].move_out[part];
      asked = std::max(asked, std::min(most, parts[part].resident));
      return asked;
    }
    return {};
  }

  std::span<const ResidencyEntry> entries_;
  std::vector<Verdict> verdicts_;
  /// Each entry's party's place in the order of admission.
  std::vector<size_t> place_;
  std::vector<bool> stuck_;
  std::vector<Books> books_;
};

}  // namespace

std::vector<Verdict> allot(std::span<const ResidencyEntry> entries, std::span<const FreeMemory> free) {
  return Allotment(entries, free).settle();
}

}  // namespace gpuslice
