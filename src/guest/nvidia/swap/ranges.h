// Which parts of a heap's blocks are in use. No driver call and no lock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

namespace gpuslice::guest::nvidia {

/// Best fit, with splitting and merging. A free range is in a *bin*: that of the stream whose work may
/// still be using it, or kAnyone.
class Ranges {
 public:
  using Address = unsigned long long;
  using Bin = uint64_t;
  static constexpr Bin kAnyone = 0;

  struct Range {
    Address address;
    size_t size;
    Address block;
    /// Of an allocation: the bytes that were asked for, which `size` rounds up, and a number that no other has had.
    size_t asked = 0;
    uint64_t serial = 0;
  };

  void add_block(Address address, size_t size) {
    blocks_[address] = size;
    left_[address] = size;
    held_ += size;
    insert_free({address, size, address}, kAnyone);
  }

  /// From `bin` or from kAnyone's.
  std::optional<Address> take(size_t asked, Bin bin, size_t unit = 1, uint64_t serial = 0) {
    const size_t size = (asked + unit - 1) / unit * unit;
    for (const Bin from : {bin, kAnyone}) {
      const auto fit = by_size_.lower_bound({from, size, 0});
      if (fit == by_size_.end() || std::get<0>(*fit) != from) continue;
      const Range range = erase_free(std::get<2>(*fit));
      if (range.size > size) insert_free({range.address + size, range.size - size, range.block}, from);
      taken_[range.address] = {range.address, size, range.block, asked, serial};
      used_ += size;
      asked_ += asked;
      return range.address;
    }
    return std::nullopt;
  }

  /// The allocation that holds the address.
  [[nodiscard]] std::optional<Range> find(Address address) const {
    auto entry = taken_.upper_bound(address);
    if (entry == taken_.begin()) return std::nullopt;
    --entry;
    return address - entry->first < entry->second.asked ? std::optional(entry->second) : std::nullopt;
  }

  /// Whether the address is in a block, allocated or not.
  [[nodiscard]] bool covers(Address address) const {
    const auto after = blocks_.upper_bound(address);
    return after != blocks_.begin() && address - std::prev(after)->first < std::prev(after)->second;
  }

  void give_back(Address address, Bin bin) {
    const Range range = taken_.extract(address).mapped();
    used_ -= range.size;
    asked_ -= range.asked;
    insert_free(range, bin);
  }

  void move_bin(Bin from, Bin to) {
    for (auto entry = by_size_.lower_bound({from, 0, 0}); entry != by_size_.end() && std::get<0>(*entry) == from;
         entry = by_size_.lower_bound({from, 0, 0})) {
      insert_free(erase_free(std::get<2>(*entry)), to);
    }
  }

  struct Unused {
    Range range;
    /// The size of its block, if nothing is left of that.
    size_t emptied;
  };

  /// Takes out what nobody uses, until at most `keep` is held. Blocks are cut only at multiples of `piece`.
  std::vector<Unused> remove_unused(size_t keep, size_t piece = SIZE_MAX / 2) {
    std::vector<Range> candidates;
    for (const auto& [address, free] : free_) {
      if (free.bin == kAnyone) candidates.push_back(free.range);
    }
    std::vector<Unused> unused;
    for (const Range& range : candidates) {
      const size_t whole = blocks_.at(range.block);
      const size_t start = range.address - range.block;
      const size_t end = start + range.size;
      const size_t from = (start + piece - 1) / piece * piece;
      size_t to = end == whole ? end : end / piece * piece;
      if (from >= to || held_ <= keep) continue;
      to = std::min(to, from + (held_ - keep + piece - 1) / piece * piece);
      erase_free(range.address);
      if (from > start) insert_free({range.address, from - start, range.block}, kAnyone);
      if (to < end) insert_free({range.block + to, end - to, range.block}, kAnyone);
      held_ -= to - from;
      const bool last = (left_.at(range.block) -= to - from) == 0;
      unused.push_back({{range.block + from, to - from, range.block}, last ? whole : 0});
      if (last) blocks_.erase(range.block), left_.erase(range.block);
    }
    return unused;
  }

  [[nodiscard]] const std::map<Address, size_t>& blocks() const { return blocks_; }
  [[nodiscard]] size_t held() const { return held_; }
  [[nodiscard]] size_t used() const { return used_; }
  [[nodiscard]] size_t asked() const { return asked_; }

 private:
  struct Free {
    Range range;
    Bin bin;
  };

  void insert_free(Range range, Bin bin) {
    // What anyone may use, this bin's stream may too.
    const auto joins = [&](const Free& other) {
      return other.range.block == range.block && (other.bin == bin || other.bin == kAnyone);
    };
    if (const auto after = free_.find(range.address + range.size); after != free_.end() && joins(after->second)) {
      range.size += erase_free(after->first).size;
    }
    if (auto before = free_.lower_bound(range.address); before != free_.begin()) {
      --before;
      if (before->first + before->second.range.size == range.address && joins(before->second)) {
        const Range earlier = erase_free(before->first);
        range = {earlier.address, earlier.size + range.size, range.block};
      }
    }
    free_[range.address] = {range, bin};
    by_size_.insert({bin, range.size, range.address});
  }

  Range erase_free(Address address) {
    const Free entry = free_.extract(address).mapped();
    by_size_.erase({entry.bin, entry.range.size, address});
    return entry.range;
  }

  std::map<Address, size_t> blocks_;
  /// What has not been cut out of each block.
  std::map<Address, size_t> left_;
  std::map<Address, Range> taken_;
  std::map<Address, Free> free_;
  std::set<std::tuple<Bin, size_t, Address>> by_size_;
  size_t held_ = 0;
  size_t used_ = 0;
  size_t asked_ = 0;
};

}  // namespace gpuslice::guest::nvidia
