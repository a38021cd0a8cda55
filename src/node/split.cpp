#include "node/split.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "state/reservations.h"

namespace gpuslice::node {

Split::Split(const Options& options, const Fleet& fleet) : options_(options) {
  for (const Card& card : fleet.cards()) {
    if (card.mig) cards_[card.id] = &card;
    for (uint32_t part = 0; !card.mig && part < options.split; ++part)
      cards_[fmt::format("{}-{}", card.id, part)] = &card;
  }
}

const Card& Split::card_of(const std::string& id) const {
  const auto found = cards_.find(id);
  if (found == cards_.end()) throw Error("this node has no virtual device called '{}'", printable(id.substr(0, 100)));
  return *found->second;
}

Grant Split::grant(const Key& ids) const {
  std::vector<std::pair<const Card*, uint32_t>> counts;
  for (const std::string& id : ids) {  // a card's IDs sort together
    const Card* card = &card_of(id);
    if (counts.empty() || counts.back().first != card) counts.emplace_back(card, 0);
    ++counts.back().second;
  }
  Grant grant{.key = ids, .swap = options_.oversubscribed()};
  for (const auto& [card, count] : counts) {
    if (card->mig != counts.front().first->mig) throw Error("a container cannot have both MIG instances and slices");
    const Bytes total = card->device.total;
    // The other parts' contexts stay on the device while they are swapped out.
    const Bytes others{grant.swap ? std::min(kLeastFixed.count * (options_.split - count), total.count / 2) : 0};
    const Bytes sum{split_memory(total, options_.memory_scaling, options_.split).count * count};
    const uint64_t cap = uint64_t{options_.cores_scaling.millionths} * count / options_.split;
    grant.parts.push_back(
        {card, std::min(sum, total - others), {static_cast<uint32_t>(std::clamp<uint64_t>(cap, 100, Fraction::kOne))}});
  }
  return grant;
}

Key Split::withheld(const std::vector<PodSlice>& slices) const {
  struct Taken {
    /// In virtual devices.
    double memory = 0;
    double time = 0;
    Bytes fixed;
  };
  std::map<const Card*, Taken> taken;
  Key held;
  for (const PodSlice& slice : slices) {
    if (!slice.record || !slice.in_use()) continue;
    held.insert(slice.key.begin(), slice.key.end());
    for (size_t i = 0; i < slice.record->device_count; ++i) {
      const SliceDevice& entry = slice.record->devices()[i];
      const auto first = cards_.find(entry.device.id() + "-0");
      if (first == cards_.end()) continue;
      const Bytes part = split_memory(entry.device.total, options_.memory_scaling, options_.split);
      const Fraction cap = slice.record->cap_on(i);
      Taken& sum = taken[first->second];
      sum.memory += static_cast<double>(entry.limit.get().count) / static_cast<double>(part.count);
      if (!cap.whole()) sum.time += (cap.millionths - 100.0) * options_.split / options_.cores_scaling.millionths;
      if (slice.record->swappable == 0) sum.fixed += entry.limit.get();
    }
  }

  Key withheld;
  for (const auto& [card, sum] : taken) {
    constexpr double kRounding = 1e-6;
    auto left = static_cast<long>(std::floor(options_.split - std::max(sum.memory, sum.time) + kRounding));
    if (grant({card->id + "-0"}).parts.front().limit > card->device.total - sum.fixed) left = 0;
    for (uint32_t part = 0; part < options_.split; ++part) {
      const std::string id = fmt::format("{}-{}", card->id, part);
      if (!held.contains(id) && left-- <= 0) withheld.insert(id);
    }
  }
  return withheld;
}

Key Split::prefer(const Key& available, Key required, size_t count) const {
  struct Stock {
    std::vector<std::string> free;
    size_t chosen = 0;
  };
  std::map<std::string, Stock> stocks;
  for (const std::string& id : required) ++stocks[card_of(id).id].chosen;
  for (auto id = available.rbegin(); id != available.rend(); ++id) {
    if (!required.contains(*id)) stocks[card_of(*id).id].free.push_back(*id);
  }
  while (required.size() < count) {
    const auto rank = [&](const Stock& stock) {
      const auto left = static_cast<long>(stock.free.size());
      const bool too_few = stock.free.size() < count - required.size();
      const auto chosen = static_cast<long>(stock.chosen);
      // To pack: stay on a card, else take the fullest that has enough, else the emptiest.
      return options_.spread ? std::tuple(left == 0, chosen, false, -left)
                             : std::tuple(left == 0, -chosen, too_few, too_few ? -left : left);
    };
    const auto best = std::min_element(stocks.begin(), stocks.end(),
                                       [&](const auto& a, const auto& b) { return rank(a.second) < rank(b.second); });
    if (best == stocks.end() || best->second.free.empty()) break;
    required.insert(best->second.free.back());
    best->second.free.pop_back();
    ++best->second.chosen;
  }
  return required;
}

}  // namespace gpuslice::node
