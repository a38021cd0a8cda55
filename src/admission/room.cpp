#include "admission/room.h"

#include <algorithm>

#include "admission/survey.h"
#include "admission/two_threads.h"
#include "state/ledger.h"

namespace gpuslice::admission {
namespace {

Bytes sum_of_limits(const Request& request) {
  Bytes sum;
  for (const Candidate& candidate : request.candidates) sum += candidate.limit;
  return sum;
}

Bytes backing_of(const Outcome& outcome) {
  Bytes backing;
  for (const Candidate* candidate : outcome.chosen) backing += candidate->limit;
  return backing;
}

}  // namespace

Bytes UnreservedUse::on(const Device& device, std::span<const LiveSlice> slices, const LiveSlice* parent) {
  const uint64_t scope = parent != nullptr ? parent->record.id : 0;
  const auto [entry, fresh] = known_.try_emplace({scope, device.hardware().bytes});
  if (!fresh) return entry->second;
  const Bytes all =
      parent != nullptr ? held_by(*parent, parent->record.find(device).value_or(0)).fixed : gauge_(device);
  const Bytes negligible = parent != nullptr ? Bytes{} : kDriversOwn;
  struct Part {
    const LiveSlice* slice;
    size_t device;
    Held held;
  };
  std::vector<Part> parts;
  for (const LiveSlice& slice : slices) {
    const auto index = slice.record.find(device);
    if (!index || parent_of(slice) != scope || !slice.running) continue;
    if (slice.record.reservation(*index).count == 0 || all > negligible) parts.push_back({&slice, *index});
  }
  in_two_threads(parts.size(), [&](size_t i) {
    auto& [slice, index, held] = parts[i];
    if (Ledger::has_been_used(slice->ledger())) held = held_by(*slice, index);
  });
  Bytes covered;
  Bytes unlimited;
  for (const auto& [slice, index, held] : parts) {
    const Bytes limit = slice->record.reservation(index);
    if (limit.count == 0) unlimited += held.fixed;
    covered += std::min(parent != nullptr ? held.fixed : held.resident, limit);
  }
  const Bytes unexplained = all - covered - unlimited;
  return entry->second = unlimited + (unexplained > negligible ? unexplained : Bytes{});
}

std::string_view name_of(Lack lack) {
  constexpr std::array kNames{"nothing",       "memory",         "minimum", "host_memory",
                              "memory_in_use", "earlier_waiter", "quota",   "quota"};
  return kNames.at(static_cast<size_t>(lack));
}

std::string cite_quota(Lack lack, const Policy& policy) {
  if (lack < Lack::kMemoryQuota) return "";
  return ": " + policy.cite(lack == Lack::kMemoryQuota ? Rule::kMaxMemory : Rule::kMaxMinimum);
}

Room::Room(std::span<const LiveSlice> slices, uint64_t parent, UnreservedUse& use)
    : slices_(slices), parent_id_(parent), use_(use) {
  for (const LiveSlice& slice : slices) {
    if (slice.record.id == parent) parent_ = &slice;
  }
}

Room::Tally& Room::tally(const Device& device) {
  const Uuid hardware = device.hardware();
  if (const auto known = std::ranges::find(tallies_, hardware, &Tally::hardware); known != tallies_.end())
    return *known;
  Tally& tally = tallies_.emplace_back(Tally{hardware, device.total});
  if (parent_id_ == 0) {
    tally.reserved = Reservations(slices_, device);
  } else if (parent_ != nullptr) {
    tally.size = parent_->limit(device.uuid).value_or(device.total - Reservations::in_force(slices_, device).total());
  }
  for (const LiveSlice& slice : slices_) {
    const auto index = slice.record.find(device);
    if (!index || parent_of(slice) != parent_id_ || slice.record.kind == SliceKind::kAdvert) continue;
    const Record& record = slice.record;
    const Bytes limit = record.reservation(*index);
    const Fraction minimum = parent_id_ == 0 ? record.minimum_on(*index) : Fraction{0};
    if (parent_id_ != 0) tally.reserved.add(limit, false);
    tally.minimums += minimum.millionths;
    tally.promised += record.cap_on(*index).whole() ? minimum.millionths : record.cap_on(*index).millionths;
    const bool is_advertised = record.kind == SliceKind::kPod && tally.reserved.advertised().count != 0;
    tally.holdings.push_back(
        {record.arrival(), is_advertised ? Bytes{} : limit, minimum, parent_id_ == 0 && record.swappable != 0});
  }
  return tally;
}

Bytes& Room::host_memory() {
  if (!host_memory_) host_memory_ = unreserved_host_memory(slices_);
  return *host_memory_;
}

Bytes& Room::memory_of(uid_t user) {
  const auto [entry, fresh] = users_memory_.try_emplace(user);
  for (const LiveSlice& slice : slices_.first(fresh ? slices_.size() : 0)) {
    if (!slice.enclosing.empty() || slice.user() != user) continue;
    // A login reserves nothing, and neither may a slice from before the policy.
    for (size_t i = 0; i < slice.record.device_count; ++i) {
      const Bytes limit = slice.record.reservation(i);
      entry->second += limit.count != 0 ? limit : held_by(slice, i).resident;
    }
  }
  return entry->second;
}

uint64_t& Room::minimums_of(uid_t user, const Device& device) {
  const auto [entry, fresh] = tally(device).users_minimums.try_emplace(user);
  for (const LiveSlice& slice : slices_.first(fresh ? slices_.size() : 0)) {
    const auto index = slice.record.find(device);
    if (index && slice.enclosing.empty() && slice.user() == user)
      entry->second += slice.record.minimum_on(*index).millionths;
  }
  return entry->second;
}

Bytes Room::most(const Request& request, const Candidate& candidate) {
  const Tally& on = tally(candidate.device);
  return on.reserved.most(on.size, request.swappable != 0);
}

/// The largest limit that it could have, and use at once.
Bytes Room::unused(const Request& request, const Candidate& candidate) {
  const Tally& on = tally(candidate.device);
  return on.reserved.most(on.size - use_.on(candidate.device, slices_, parent_), request.swappable != 0);
}

/// A waiter is not delayed while all that arrived after it, together, leave room for it. Then it starts at the latest
/// when the slices that it found have ended.
bool Room::could_delay(const Request& request, const Candidate& candidate, const Blocked& waiter) {
  if (waiter.lack == Lack::kHostMemory && request.swappable != 0) return true;
  const Tally& on = tally(candidate.device);
  const auto there = [&](const Candidate& each) { return each.device.hardware() == on.hardware; };
  const auto wanted = std::ranges::find_if(waiter.request->candidates, there);
  if (wanted == waiter.request->candidates.end()) return false;

  Reservations later;
  later.add(candidate.limit, request.swappable != 0);
  uint64_t minimums = request.minimum.millionths + waiter.request->minimum.millionths;
  for (const Holding& holding : on.holdings) {
    if (holding.arrived <= waiter.request->arrived) continue;
    later.add(holding.limit, holding.swappable);
    minimums += holding.minimum.millionths;
  }
  const Bytes left = later.most(on.size - on.reserved.advertised(), waiter.request->swappable != 0);
  return (candidate.limit.count != 0 && wanted->limit > left) ||
         (request.minimum.millionths != 0 && waiter.request->minimum.millionths != 0 &&
          minimums > kMostMinimums.millionths);
}

Outcome Room::check(const Request& request, const Candidate& candidate) {
  if (candidate.limit.count == 0 && request.minimum.millionths == 0) return {{&candidate}};
  // First, since a command that waits for its own user's slices must hold up nobody else.
  const Bytes asked = request.takes_all != 0 ? sum_of_limits(request) : candidate.limit;
  if (request.most_memory.count != UINT64_MAX && asked.count != 0 &&
      memory_of(request.user) + asked > request.most_memory)
    return {{}, Lack::kMemoryQuota, &candidate};
  if (!request.most_minimums.whole() && request.minimum.millionths != 0 &&
      minimums_of(request.user, candidate.device) + request.minimum.millionths > request.most_minimums.millionths)
    return {{}, Lack::kMinimumQuota, &candidate};
  const Tally& on = tally(candidate.device);
  if (request.minimum.millionths != 0 && on.minimums + request.minimum.millionths > kMostMinimums.millionths)
    return {{}, Lack::kMinimum, &candidate};
  // Inside a slice, limits are reservations only for commands that wait.
  const bool reserves = candidate.limit.count != 0 && (parent_id_ == 0 || request.waits != 0);
  if (reserves && candidate.limit > most(request, candidate)) return {{}, Lack::kMemory, &candidate};
  for (const Blocked& waiter : blocked_) {
    if (could_delay(request, candidate, waiter) && !waiter.stopped())
      return {{}, Lack::kEarlierWaiter, &candidate, waiter.request};
  }
  if (!reserves || candidate.limit <= unused(request, candidate)) return {{&candidate}};
  if (request.waits != 0) return {{}, Lack::kMemoryInUse, &candidate};
  return {{&candidate}, Lack::kMemoryInUse, &candidate};
}

Outcome Room::best(const Request& request, const Device* preferred) {
  std::vector<Outcome> outcomes;
  outcomes.reserve(request.candidates.size());
  for (const Candidate& candidate : request.candidates) outcomes.push_back(check(request, candidate));
  if (std::ranges::all_of(outcomes, [](const Outcome& outcome) { return outcome.chosen.empty(); })) {
    return *std::ranges::max_element(outcomes, {}, [&](const Outcome& outcome) { return most(request, *outcome.on); });
  }
  std::erase_if(outcomes, [](const Outcome& outcome) { return outcome.chosen.empty(); });
  if (outcomes.size() == 1) return outcomes.front();
  return *std::ranges::min_element(outcomes, {}, [&](const Outcome& outcome) {
    const Candidate& candidate = *outcome.chosen.front();
    const Tally& on = tally(candidate.device);
    const Bytes room = unused(request, candidate);
    // With no limit, a job needs room for a context at least.
    const Bytes missing = (candidate.limit.count != 0 ? candidate.limit : kLeastFixed) - room;
    return std::tuple(missing, on.promised, on.holdings.size(),
                      preferred == nullptr || preferred->uuid != candidate.device.uuid, Bytes{UINT64_MAX} - room);
  });
}

Outcome Room::all(const Request& request) {
  Outcome outcome;
  for (const Candidate& candidate : request.candidates) {
    Outcome one = check(request, candidate);
    if (one.chosen.empty()) return one;
    if (one.lack != Lack::kNothing) std::tie(outcome.lack, outcome.on) = std::pair(one.lack, one.on);
    outcome.chosen.push_back(&candidate);
  }
  return outcome;
}

Outcome Room::place(const Request& request, const Device* preferred) {
  Outcome outcome = request.takes_all != 0 ? all(request) : best(request, preferred);
  if (request.swappable != 0 && backing_of(outcome) > host_memory())
    return {{}, Lack::kHostMemory, outcome.chosen.front()};
  return outcome;
}

Outcome Room::queue(const Request& waiter, const Stopped& stopped) {
  Outcome outcome = place(waiter);
  if (outcome.chosen.empty()) {
    if (outcome.lack < Lack::kMemoryQuota) blocked_.push_back({&waiter, stopped, outcome.lack});
  } else if (!stopped()) {
    if (waiter.most_memory.count != UINT64_MAX) memory_of(waiter.user) += backing_of(outcome);
    for (const Candidate* candidate : outcome.chosen) {
      Tally& on = tally(candidate->device);
      on.reserved.add(candidate->limit, waiter.swappable != 0);
      on.minimums += waiter.minimum.millionths;
      if (!waiter.most_minimums.whole()) minimums_of(waiter.user, candidate->device) += waiter.minimum.millionths;
      on.holdings.push_back({waiter.arrived, candidate->limit, waiter.minimum, waiter.swappable != 0});
    }
    if (waiter.swappable != 0) host_memory() = host_memory() - backing_of(outcome);
  }
  return outcome;
}

std::string Room::describe(const Request& request, const Outcome& outcome) {
  const Device& device = outcome.on->device;
  const Tally& on = tally(device);
  if (outcome.lack == Lack::kHostMemory) {
    const size_t devices = request.takes_all != 0 ? request.candidates.size() : 1;
    return fmt::format("swapping needs {} of host memory, and the host has {} that is available and unreserved",
                       to_string(Bytes{outcome.on->limit.count * devices}), to_string(host_memory()));
  }
  if (outcome.lack == Lack::kMemoryQuota) {
    return fmt::format("the user's other slices have {} of the {} that they may have",
                       to_string(memory_of(request.user)), to_string(request.most_memory));
  }
  if (outcome.lack == Lack::kMinimumQuota) {
    return fmt::format("the user's other slices have minimums of {} on {}, and they may have {}",
                       to_string(Fraction{static_cast<uint32_t>(minimums_of(request.user, device))}), device.id(),
                       to_string(request.most_minimums));
  }
  if (outcome.lack == Lack::kMinimum) {
    const Fraction promised{static_cast<uint32_t>(std::min<uint64_t>(on.minimums, kMostMinimums.millionths))};
    return fmt::format("other slices have minimums of {} on {} ({}), and all may sum to {}, which leaves {}",
                       to_string(promised), device.id(), printable(device.name()), to_string(kMostMinimums),
                       to_string(Fraction{kMostMinimums.millionths - promised.millionths}));
  }

  std::string text = fmt::format("device {} ({}) has {}{}, {} unreserved", outcome.on->index, printable(device.name()),
                                 to_string(on.size), parent_ != nullptr ? " in slice " + parent_->record.name() : "",
                                 to_string(on.size - on.reserved.total()));
  if (const Bytes kept = on.reserved.total() - on.reserved.fixed(); kept.count != 0)
    text += fmt::format(" ({} is kept for swappable slices)", to_string(kept));
  if (on.reserved.advertised().count != 0)
    text += fmt::format(" ({} is advertised to Kubernetes)", to_string(on.reserved.advertised()));
  if (request.swappable != 0)
    text += fmt::format(", and room for a swappable slice of {}", to_string(on.reserved.most(on.size, true)));
  if (outcome.lack == Lack::kMemoryInUse) {
    text += fmt::format(", but programs with no reservation are using {}, which leaves {}",
                        to_string(use_.on(device, slices_, parent_)), to_string(unused(request, *outcome.on)));
  }
  if (outcome.lack == Lack::kEarlierWaiter) {
    const Request& waiter = *outcome.delayed;
    text += fmt::format(", but this could delay an earlier command that is waiting for {}{}",
                        to_string(waiter.candidates.front().limit),
                        waiter.minimum.millionths != 0 ? " and a minimum of " + to_string(waiter.minimum) : "");
  }
  return text;
}

}  // namespace gpuslice::admission
