// What the preloaded library offers the other guests. Each has its own C++ runtime, so no exception
// and no owned memory crosses this interface.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include "base/device.h"
#include "guest/boundary.h"
#include "guest/pacing/pacer.h"
#include "state/ledger.h"

namespace gpuslice::guest {

constexpr std::string_view kOnlyCuda =
    "only CUDA can run in a concurrent slice; start this program without --concurrent";

/// This process's slice. A device is an index into `devices()`.
class Slice {
 public:
  [[nodiscard]] virtual std::span<const Device> devices() const noexcept = 0;
  /// For a slice that was given none, what others have not reserved; nothing if they have reserved nothing.
  [[nodiscard]] virtual std::optional<Bytes> limit(size_t device) const noexcept = 0;
  /// What may still be allocated under the limit, which must exist.
  [[nodiscard]] virtual Bytes available(size_t device) const noexcept = 0;
  /// Fills as much of `into` as it can, and returns how many processes hold memory.
  virtual size_t processes(size_t device, std::span<ProcessUse> into) const noexcept = 0;

  /// Of the device's time, lately.
  [[nodiscard]] virtual double recent_use(size_t device) const noexcept = 0;

  virtual bool charge(size_t device, Bytes size) noexcept = 0;
  /// Counts and traces that the limit has refused an allocation, and says so the first time.
  virtual void note_refusal(size_t device, Bytes size) noexcept = 0;
  [[nodiscard]] virtual bool hold(const SharedBlock& block) noexcept = 0;
  virtual void let_go(const SharedBlock& block) noexcept = 0;
  virtual void release(size_t device, Bytes size) noexcept = 0;
  /// Whether this process has ever been charged for the device.
  [[nodiscard]] virtual bool ever_charged(size_t device) const noexcept = 0;

  /// Its name, weight, priority and whether it is swappable hold for the slices inside it.
  [[nodiscard]] virtual const Record& outermost() const noexcept = 0;
  /// The percent of the multiprocessors that a concurrent slice may use; zero for all.
  [[nodiscard]] virtual uint32_t sm_share() const noexcept = 0;
  [[nodiscard]] virtual bool suspended() const noexcept = 0;
  /// When the program last handled a signal that a held thread returns for.
  [[nodiscard]] virtual Time signalled_at() const noexcept = 0;
  // For `ps`.
  virtual void report(size_t device, const SwapUse& use) noexcept = 0;
  virtual void note_moving(size_t device, Duration time, bool inward) noexcept = 0;
  virtual void note_held(size_t device, Time from, Time to) noexcept = 0;

  /// A descriptor of a table that the slice's neighbours have too; or -1, after an explanation.
  [[nodiscard]] virtual int open_table(const char* path) const noexcept = 0;

  /// Null, after an explanation, if the device's time cannot be shared.
  virtual Pacer* pacer(size_t device) noexcept = 0;
  [[nodiscard]] virtual Fraction cap(size_t device) const noexcept = 0;
  /// The outermost slice's, so that a mask lies within those of the slices around it.
  [[nodiscard]] virtual uint32_t first_pair(size_t device) const noexcept = 0;
  /// Whether a cap, a minimum, a weight or a priority was asked for.
  [[nodiscard]] virtual bool needs_pacing() const noexcept = 0;
  /// For work that cannot be paced: false if it must be refused. Otherwise `set` refuses compute settings from now on.
  virtual bool allow_unpaced() noexcept = 0;
  /// Set by a guest that paces launches, once the program has reached the driver through it.
  std::atomic<bool> launches_paced{false};
  /// Set in a swappable process: keeps a range on the device for good.
  std::atomic<void (*)(uint64_t address, uint64_t size) noexcept> pin_range{nullptr};
  /// Set once a Vulkan driver has been loaded, which then works only through our layer.
  std::atomic<bool> vulkan_guarded{false};
  /// Set while the HSA runtime has our tool.
  std::atomic<bool> hsa_guarded{false};

  [[nodiscard]] std::optional<size_t> find(const Uuid& uuid) const noexcept {
    for (size_t i = 0; i < devices().size(); ++i) {
      if (devices()[i].uuid == uuid) return i;
    }
    return std::nullopt;
  }
  [[nodiscard]] std::optional<size_t> find(const Uuid& uuid, const Uuid& alias) const noexcept {
    const auto found = find(uuid);
    return found ? found : find(alias);
  }

 protected:
  Slice() = default;
  ~Slice() = default;
};

/// Memory charged to the slice for as long as this object lives.
class Charge {
 public:
  Charge() = default;
  /// Empty if the limit does not allow it.
  Charge(Slice& slice, size_t device, Bytes size) : Charge(trial(slice, device, size)) {
    if (slice_ == nullptr) slice.note_refusal(device, size);
  }
  /// The same, for a caller that has more to try before it gives up.
  static Charge trial(Slice& slice, size_t device, Bytes size) {
    return {slice.charge(device, size) ? &slice : nullptr, device, size};
  }
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(Charge&& other) noexcept {
    std::swap(slice_, other.slice_);
    std::swap(device_, other.device_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Charge() { shrink_to({}); }

  explicit operator bool() const { return slice_ != nullptr; }

  void shrink_to(Bytes size) noexcept {
    if (slice_ == nullptr || size >= size_) return;
    slice_->release(device_, size_ - size);
    size_ = size;
  }

  [[nodiscard]] Bytes size() const { return slice_ != nullptr ? size_ : Bytes{}; }
  [[nodiscard]] size_t device() const { return device_; }
  /// These move bytes between charges, with no moment at which the ledger has more or fewer.
  Charge split(Bytes most) noexcept {
    const Bytes part = std::min(most, size());
    size_ = size_ - part;
    return {slice_, device_, part};
  }
  void absorb(Charge& other) noexcept {
    if (slice_ == nullptr) std::swap(*this, other);
    if (other.slice_ != nullptr && other.device_ == device_) size_ += std::exchange(other.size_, {});
  }

 private:
  Charge(Slice* slice, size_t device, Bytes size) : slice_(slice), device_(device), size_(size) {}

  Slice* slice_ = nullptr;
  size_t device_ = 0;
  Bytes size_;
};

/// What the ioctl hook and the ledger need to know of the call that a thread is in.
struct Allocation {
  /// It may wait for room. A thread that room may be waiting for must not.
  bool waits = true;
  bool makes_context = false;
  /// Movable memory's charge. What is allocated takes from it, and what is freed gives back to it.
  Charge* carried = nullptr;
  /// Drivers repeat a request that fails, and one call is one refusal.
  Time refused_at = kLongAgo;
  /// Our Vulkan layer is making an instance or a device, whose work it will pace.
  bool in_vulkan_layer = false;
  bool starts_vulkan_driver = false;
};

}  // namespace gpuslice::guest

/// This thread's.
GPUSLICE_EXPORT gpuslice::guest::Allocation* gpuslice_allocation_3() noexcept;

namespace gpuslice::guest {

class AllocatingAs {
 public:
  explicit AllocatingAs(const Allocation& kind) : before_(std::exchange(*gpuslice_allocation_3(), kind)) {}
  AllocatingAs(const AllocatingAs&) = delete;
  AllocatingAs& operator=(const AllocatingAs&) = delete;
  ~AllocatingAs() { *gpuslice_allocation_3() = before_; }

 private:
  Allocation before_;
};

}  // namespace gpuslice::guest

/// Null, after an explanation, if the slice's files cannot be used; the caller then refuses the device.
/// The number changes with this interface, so that guests of two releases fail to load together.
GPUSLICE_EXPORT gpuslice::guest::Slice* gpuslice_slice_3() noexcept;

/// The directory of this process's slice, or null.
GPUSLICE_EXPORT const char* gpuslice_slice_dir() noexcept;
GPUSLICE_EXPORT gpuslice::SliceKind gpuslice_slice_kind() noexcept;
/// The directory that its guests are loaded from, or null.
GPUSLICE_EXPORT const char* gpuslice_lib_dir() noexcept;
