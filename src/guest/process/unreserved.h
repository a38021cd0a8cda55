// A slice that reserves nothing has what other slices have not reserved, and shares that with others like it. A login
// also has a limit of its own, and its user's quota.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "guest/process/level.h"
#include "state/slice_dir.h"

namespace gpuslice::guest {

/// It rests on the other slices' own records and ledgers, so nobody has a total to keep up.
class Unreserved {
 public:
  /// `level` is the outermost slice's. A device is an index into `devices`.
  Unreserved(const SliceDir& dir, Level& level, std::span<const Device> devices);

  /// Nothing while nothing bounds it.
  [[nodiscard]] std::optional<Bytes> size(size_t device);
  /// What it may still take.
  [[nodiscard]] Bytes room(size_t device);
  /// What leaves it no more than that, and the way out.
  [[nodiscard]] std::string tightest_bound(size_t device);
  [[nodiscard]] bool charge(size_t device, Bytes size);

 private:
  struct OnDevice {
    Bytes reserved;
    /// What its user's other slices have reserved, on all devices.
    Bytes of_quota;
    /// The ledger of each other slice that reserves nothing, and the device's place in it.
    std::vector<std::pair<std::string, size_t>> sharers;

    [[nodiscard]] Bytes used(bool with_pending) const;
  };
  using View = std::vector<OnDevice>;
  /// A slice that starts or changes marks the directory. One that ends does not, and only leaves more room.
  enum class Freshness { kAnyStart, kAnyEnd, kNow };

  std::shared_ptr<const View> view(Freshness freshness);
  [[nodiscard]] View read() const;
  [[nodiscard]] Bytes total(size_t device) const;
  // The most that it may have there now, by each bound.
  [[nodiscard]] Bytes by_neighbours(const OnDevice& on, size_t device, bool with_pending) const;
  [[nodiscard]] Bytes by_quota(const OnDevice& on, size_t device, bool with_pending) const;
  [[nodiscard]] Bytes most(const OnDevice& on, size_t device, bool with_pending) const;
  [[nodiscard]] bool is_bound(const OnDevice& on, size_t device) const;

  const std::string directory_;
  Level& level_;
  const std::span<const Device> devices_;
  std::mutex mutex_;
  std::shared_ptr<const View> view_;
  timespec changed_at_{};
  Time read_at_ = kLongAgo;
  Duration cost_{};
};

}  // namespace gpuslice::guest
