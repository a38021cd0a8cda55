// Where a request fits, beside the slices that exist and the commands that wait ahead of it.
#pragma once

#include <functional>
#include <list>
#include <map>

#include "admission/request.h"
#include "state/reservations.h"

namespace gpuslice::admission {

/// What a device's driver says is in use; zero if it does not say.
using Gauge = std::function<Bytes(const Device&)>;

/// Less than any context. An idle driver uses a little, and that must not keep a slice of 100% waiting for ever.
constexpr Bytes kDriversOwn{128 * kMiB};

/// Memory that is in use and that no reservation covers: that of slices with no limit, and of programs in no slice.
/// Each device is asked once.
class UnreservedUse {
 public:
  explicit UnreservedUse(Gauge gauge) : gauge_(std::move(gauge)) {}
  /// `parent` is the slice inside which it is counted, or null.
  Bytes on(const Device& device, std::span<const LiveSlice> slices, const LiveSlice* parent);

 private:
  Gauge gauge_;
  std::map<std::pair<uint64_t, decltype(Uuid::bytes)>, Bytes> known_;
};

enum class Lack : uint8_t {
  kNothing,
  kMemory,
  kMinimum,
  kHostMemory,
  kMemoryInUse,
  kEarlierWaiter,
  kMemoryQuota,
  kMinimumQuota
};

/// As JSON names it.
std::string_view name_of(Lack lack);

inline bool is_of_minimum(Lack lack) { return lack == Lack::kMinimum || lack == Lack::kMinimumQuota; }
/// Where the policy sets that quota, after a colon; empty for any other lack.
std::string cite_quota(Lack lack, const Policy& policy);

struct Outcome {
  /// Empty if it cannot start now. A command that does not wait starts in spite of kMemoryInUse.
  std::vector<const Candidate*> chosen;
  Lack lack = Lack::kNothing;
  /// Where it lacks that, and whom it could delay.
  const Candidate* on = nullptr;
  const Request* delayed = nullptr;
};

/// On the machine, or inside one slice.
class Room {
 public:
  /// Whether a waiter is stopped. It is asked only of those that are in the way.
  using Stopped = std::function<bool()>;

  Room(std::span<const LiveSlice> slices, uint64_t parent, UnreservedUse& use);

  /// `preferred` is a device to keep to while no other is better.
  [[nodiscard]] Outcome place(const Request& request, const Device* preferred = nullptr);
  /// Later requests come after this one: it has its room if it fits, and otherwise must not be delayed.
  Outcome queue(const Request& waiter, const Stopped& stopped);
  /// The largest limit that reservations leave it there.
  [[nodiscard]] Bytes most(const Request& request, const Candidate& candidate);
  /// For host memory that the slice which is asking has already taken.
  void credit_host_memory(Bytes bytes) { host_memory() += bytes; }
  /// For memory of the user's that the request does not name.
  void debit_quota(uid_t user, Bytes bytes) { memory_of(user) += bytes; }
  /// The figures.
  [[nodiscard]] std::string describe(const Request& request, const Outcome& outcome);

 private:
  struct Holding {
    Time arrived;
    Bytes limit;
    Fraction minimum;
    bool swappable;
  };
  struct Tally {
    Uuid hardware;
    /// Inside a slice, its limit.
    Bytes size;
    Reservations reserved;
    uint64_t minimums = 0;
    /// Each slice's cap, or else its minimum.
    uint64_t promised = 0;
    std::vector<Holding> holdings;
    std::map<uid_t, uint64_t> users_minimums;
  };
  struct Blocked {
    const Request* request;
    Stopped stopped;
    Lack lack;
  };

  Tally& tally(const Device& device);
  [[nodiscard]] Bytes unused(const Request& request, const Candidate& candidate);
  [[nodiscard]] Outcome check(const Request& request, const Candidate& candidate);
  [[nodiscard]] bool could_delay(const Request& request, const Candidate& candidate, const Blocked& waiter);
  [[nodiscard]] Outcome best(const Request& request, const Device* preferred);
  [[nodiscard]] Outcome all(const Request& request);
  Bytes& host_memory();
  Bytes& memory_of(uid_t user);
  uint64_t& minimums_of(uid_t user, const Device& device);

  std::span<const LiveSlice> slices_;
  uint64_t parent_id_;
  const LiveSlice* parent_ = nullptr;
  UnreservedUse& use_;
  std::list<Tally> tallies_;
  std::vector<Blocked> blocked_;
  std::optional<Bytes> host_memory_;
  std::map<uid_t, Bytes> users_memory_;
};

}  // namespace gpuslice::admission
