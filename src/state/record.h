// A slice's `record` file: its devices and settings. Guests only read it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "base/device.h"
#include "base/posix.h"
#include "base/units.h"

namespace gpuslice {

constexpr size_t kMaxDevices = 16;

/// Opens every versioned state file. docs/architecture.md gives the layouts.
struct FormatTag {
  std::array<char, 12> magic{};
  uint32_t version = 0;

  bool operator==(const FormatTag&) const = default;
  /// Throws unless this tag, read from `path`, is `expected`.
  void require(const FormatTag& expected, const std::string& path) const;
};

/// A value that `gpuslice set` may change in a mapping while others read it.
template <class T>
class Setting {
 public:
  constexpr Setting() = default;
  constexpr explicit Setting(T value) : value_(value) {}
  [[nodiscard]] T get() const {
    T value;
    __atomic_load(&value_, &value, __ATOMIC_ACQUIRE);
    return value;
  }
  void set(T value) { __atomic_store(&value_, &value, __ATOMIC_RELEASE); }

 private:
  T value_{};
};

struct SliceDevice {
  Device device;
  /// Zero means no limit and no reservation.
  Setting<Bytes> limit;
};

enum class SliceKind : uint8_t {
  kCommand,
  kPod,       ///< its files are the node's to remove, even while it has no process
  kAdvert,    ///< only a reservation: what the node offers to Kubernetes, which pods' slices are part of
  kStanding,  ///< made by `gpuslice cdi`: it lasts, with its name and reservation, until it is removed
  kLogin,     ///< all of one user's logins: it has limits, and reserves nothing
  kSlurm,     ///< one job's shards on this node
};

/// Why gpuslice ended a slice's processes.
enum class Ending : uint32_t { kNone, kStopped, kTime, kIdle };

/// Of two values of Record::sm_share.
constexpr uint32_t tighter_share(uint32_t a, uint32_t b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

struct Record {
  static constexpr FormatTag kTag{{"gpuslice-rc"}, 1};

  FormatTag tag = kTag;
  uint64_t id = 0;
  Time started;
  uint32_t device_count = 0;
  Setting<Fraction> cap;
  Setting<uint32_t> weight{kDefaultWeight};
  Setting<Priority> priority{Priority::kNormal};
  uint8_t swappable = 0;
  Setting<uint8_t> suspended;
  SliceKind kind = SliceKind::kCommand;
  /// Where its mask starts on each HSA device; see sched/masks.h.
  std::array<Setting<uint8_t>, kMaxDevices> first_pairs{};
  std::array<char, kMaxNameLength + 1> name_bytes{};
  std::array<SliceDevice, kMaxDevices> device_array{};
  /// A container can have unequal parts of its devices.
  std::array<Setting<Fraction>, kMaxDevices> device_caps{};

  /// The bytes that follow. A record may end before this field, and then they all read as zero.
  uint32_t extension_size = 124;
  /// The minimum on each device, in millionths.
  std::array<Setting<uint32_t>, kMaxDevices> minimums{};
  /// A slice has been made inside it.
  Setting<uint32_t> encloses;
  /// When it was asked for. It may then have had to wait.
  Time arrived;
  /// Zero for none. The first counts from `started`.
  Duration time_limit{};
  Duration idle_timeout{};
  /// It is as if suspended until then. Its watcher renews this, so that the watcher's death ends it.
  Setting<Time> evicted_until;
  uid_t user = 0;
  /// Its user's share among people; zero if its weight stands alone.
  uint32_t share = 0;
  Setting<Ending> ending;
  /// Its processes are clients of its user's MPS server.
  uint8_t concurrent = 0;
  /// The percent of the multiprocessors that each of them may use; zero for all.
  uint8_t sm_share = 0;
  uint16_t unused = 0;
  /// For a login: what it may use, with the limits of its user's other slices, on all devices. Zero for no bound.
  Bytes quota;

  /// Whether it has the fields after the minimums.
  [[nodiscard]] bool has_user() const { return extension_size > sizeof minimums; }
  [[nodiscard]] bool may_enclose() const { return !has_user() || encloses.get() != 0; }
  [[nodiscard]] Time arrival() const { return arrived != Time{} ? arrived : started; }
  [[nodiscard]] std::string name() const { return name_bytes.data(); }
  [[nodiscard]] std::span<const SliceDevice> devices() const { return {device_array.data(), device_count}; }
  /// Zero if it shares what others have not reserved.
  [[nodiscard]] Bytes reservation(size_t device) const {
    return kind != SliceKind::kLogin ? device_array[device].limit.get() : Bytes{};
  }
  [[nodiscard]] Fraction cap_on(size_t device) const { return std::min(cap.get(), device_caps[device].get()); }
  [[nodiscard]] Fraction minimum_on(size_t device) const { return {minimums[device].get()}; }
  [[nodiscard]] std::optional<size_t> find(const Uuid& uuid) const;
  /// The same hardware, by whichever driver's name.
  [[nodiscard]] std::optional<size_t> find(const Device& device) const;

  /// Throws unless these bytes, of which `size` were read, are a record.
  void require_sound(size_t size, const std::string& path) const;
  /// A checked copy: the file may be another user's.
  static Record read(const File& file, const std::string& path, off_t offset = 0);
};

static_assert(offsetof(Record, extension_size) == 128 + kMaxDevices * 132);
static_assert(sizeof(Record) == offsetof(Record, minimums) + Record{}.extension_size);
// A mapping reads zeros past the file's end only within its last page.
static_assert(sizeof(Record) <= 4096);

}  // namespace gpuslice
