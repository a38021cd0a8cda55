// One interface to the host and to every API's devices, for measuring and checking them.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/device.h"
#include "base/error.h"
#include "devices/pci.h"

namespace gpuslice::measure {

/// An index into a route's own devices, or the host.
using Place = int;
constexpr Place kHost = -1;

/// A device as one API shows it.
struct Sighting {
  /// With the UUID that `gpuslice devices` gives it; that is `alias` if a twin is out of sight.
  Device device;
  Uuid alias;
  /// What its driver calls its UUID.
  std::optional<Uuid> stated;
  std::optional<devices::PciAddress> pci;
  /// Its driver, among those of one API.
  uintptr_t platform = 0;

  [[nodiscard]] bool is(const Device& other) const {
    return (device.apis == kVulkan ? is_seen_as(other, device) : other.uuid == device.uuid) || other.uuid == alias;
  }
};

enum class Access : uint8_t {
  kNone,
  kCopy,    ///< by copies only
  kDirect,  ///< by loads and stores too
};

struct Link {
  Access access = Access::kNone;
  /// Such as "pcie"; empty if the API does not say.
  std::string_view kind;
  std::optional<int> numa_distance;
};

struct Room {
  Bytes free;
  Bytes largest;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void put(size_t offset, std::span<const std::byte> bytes) = 0;
  virtual void get(size_t offset, std::span<std::byte> bytes) = 0;
};

/// What kernels read and write at a time.
using Word = std::array<uint32_t, 4>;

struct Job {
  enum Kind : uint8_t { kCopy, kRead, kWrite, kSpin };
  /// A spin is one thread that takes this many dependent steps: some milliseconds, on a CPU or a GPU.
  static constexpr uint32_t kSpinSteps = 1U << 20U;

  Kind kind = kCopy;
  Place agent = kHost;
  Buffer* from = nullptr;
  Buffer* to = nullptr;
  size_t size = 0;
  Word value{};
};

class Route {
 public:
  virtual ~Route() = default;

  [[nodiscard]] const std::vector<Sighting>& devices() const { return devices_; }
  /// From a device to another place's memory.
  [[nodiscard]] virtual Link link(Place device, Place pool) const = 0;
  virtual Room room(Place device) = 0;
  /// Memory at `pool` that `user` can reach. It must not outlive the route.
  virtual std::unique_ptr<Buffer> allocate(Place pool, Place user, size_t size) = 0;
  /// Runs the jobs at once, each `repeats` times on a queue of its own, and waits for them.
  /// Returns the time by the device's clock, where there is one.
  virtual std::optional<Duration> run(std::span<const Job> jobs, size_t repeats) = 0;

 protected:
  std::vector<Sighting> devices_;
};

std::unique_ptr<Route> host_route();
std::unique_ptr<Route> cuda_route();
std::unique_ptr<Route> opencl_route();
/// It runs copies only.
std::unique_ptr<Route> hsa_route();
/// It runs only spins and writes, of no chosen value.
std::unique_ptr<Route> vulkan_route();

/// The part of a device's compute units that a new HSA queue may use.
Fraction hsa_queue_share(const Device& device);

inline std::unique_ptr<Route> open_route(Api api) {
  if (api == kVulkan) return vulkan_route();
  return api == kCuda ? cuda_route() : api == kHsa ? hsa_route() : opencl_route();
}

}  // namespace gpuslice::measure
