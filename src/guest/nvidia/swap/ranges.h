// Which parts of a heap's blocks are in use. No driver call and no lock.
#pragma once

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
  };

  void add_block(Address address, size_t size) {
    blocks_[address] = size;
    held_ += size;
    insert_free({address, size, address}, kAnyone);
  }

  /// From `bin` or from kAnyone's.
  std::optional<Address> take(size_t size, Bin bin) {
    for (const Bin from : {bin, kAnyone}) {
      const auto fit = by_size_.lower_bound({from, size, 0});
      if (fit == by_size_.end() || std::get<0>(*fit) != from) continue;
      const Range range = erase_free(std::get<2>(*fit));
      if (range.size > size) insert_free({range.address + size, range.size - size, range.block}, from);
      taken_[range.address] = {range.address, size, range.block};
      used_ += size;
      return range.address;
    }
    return std::nullopt;
  }

  /// The allocation that holds the address.
  [[nodiscard]] std::optional<Range> find(Address address) const {
    auto entry = taken_.upper_bound(address);
    if (entry == taken_.begin()) return std::nullopt;
    --entry;
    return address - entry->first < entry->second.size ? std::optional(entry->second) : std::nullopt;
  }

  void give_back(Address address, Bin bin) {
    const Range range = taken_.extract(address).mapped();
    used_ -= range.size;
    insert_free(range, bin);
  }

  void move_bin(Bin from, Bin to) {
    for (auto entry = by_size_.lower_bound({from, 0, 0}); entry != by_size_.end() && std::get<0>(*entry) == from;
         entry = by_size_.lower_bound({from, 0, 0})) {
      insert_free(erase_free(std::get<2>(*entry)), to);
    }
  }

  /// Takes out blocks that nobody uses, until at most `keep` is held. Each is returned as one range.
  std::vector<Range> remove_unused(size_t keep) {
    std::vector<Range> unused;
    for (auto block = blocks_.begin(); block != blocks_.end() && held_ > keep;) {
      const auto range = free_.find(block->first);
      if (range == free_.end() || range->second.bin != kAnyone || range->second.range.size != block->second) {
        ++block;
        continue;
      }
      unused.push_back(erase_free(block->first));
      held_ -= block->second;
      block = blocks_.erase(block);
    }
    return unused;
  }

  [[nodiscard]] const std::map<Address, size_t>& blocks() const { return blocks_; }
  [[nodiscard]] size_t held() const { return held_; }
  [[nodiscard]] size_t used() const { return used_; }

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
  std::map<Address, Range> taken_;
  std::map<Address, Free> free_;
  std::set<std::tuple<Bin, size_t, Address>> by_size_;
  size_t held_ = 0;
  size_t used_ = 0;
};

}  // namespace gpuslice::guest::nvidia
