// The requests that NVIDIA's libraries send to its kernel module's resource manager, as far as we read
// them. Offsets are those of nvos.h in the open kernel modules.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace gpuslice::guest::nvidia::rm {

using Handle = uint32_t;

constexpr unsigned kIoctlType = 'F';
constexpr uint32_t kOk = 0;
constexpr uint32_t kNotPermitted = 0x1B;
constexpr uint32_t kNoMemory = 0x51;

enum Request : unsigned { kFree = 0x29, kControl = 0x2A, kAlloc = 0x2B, kDuplicate = 0x34, kHeap = 0x4A };

constexpr uint32_t kClassDeviceMemory = 0x40;
constexpr uint32_t kClassDevice = 0x80;
/// Each generation of GPU has its own, such as 0xcb97, with the same last byte. CUDA uses none.
constexpr bool is_3d(uint32_t object_class) { return object_class > 0x9000 && (object_class & 0xff) == 0x97; }
/// That, a channel, or a compute engine.
constexpr bool takes_work(uint32_t object_class) {
  return is_3d(object_class) ||
         (object_class > 0x9000 && ((object_class & 0xff) == 0x6f || (object_class & 0xff) == 0xc0));
}

/// The first fields of both forms of kAlloc. They differ in where the status is.
struct Alloc {
  Handle client;
  Handle parent;
  Handle object;
  uint32_t object_class;
  void* parameters;
};

struct ShortAlloc : Alloc {
  uint32_t parameters_size;
  uint32_t status;
};

struct LongAlloc : Alloc {
  void* rights;
  uint32_t parameters_size;
  uint32_t flags;
  uint32_t status;
};

struct DeviceParameters {
  uint32_t instance;
};

struct MemoryParameters {
  uint32_t owner;
  uint32_t type;
  uint32_t flags;
  std::array<uint32_t, 13> other;
  /// Rounded up on return.
  uint64_t size;
};

/// In `flags`: address space, with no memory behind it.
constexpr uint32_t kVirtual = 0x80000;

struct Free {
  Handle client;
  Handle parent;
  Handle object;
  uint32_t status;
};

struct Duplicate {
  Handle client;
  Handle parent;
  Handle object;
  Handle source_client;
  Handle source_object;
  uint32_t flags;
  uint32_t status;
};

struct Control {
  Handle client;
  Handle object;
  uint32_t command;
  uint32_t flags;
  void* parameters;
  uint32_t parameters_size;
  uint32_t status;
};

/// On a channel group; its parameter is a uint64_t of microseconds. See ctrla06c.h.
constexpr uint32_t kSetTimeSlice = 0xa06c0103;
constexpr uint32_t kGetUuid = 0x2080014a;

constexpr uint32_t kGetPids = 0x2080018d;

struct PidParameters {
  std::array<uint32_t, 2> kind;
  uint32_t count;
  std::array<int32_t, 950> pids;
};

struct UuidParameters {
  static constexpr uint32_t kBinary = 2;
  uint32_t index;
  uint32_t flags;
  uint32_t length;
  std::array<uint8_t, 256> data;
};

/// The older way to allocate, which graphics libraries use.
struct Heap {
  static constexpr uint32_t kAllocate = 2;
  static constexpr uint32_t kRelease = 3;

  Handle client;
  Handle parent;
  uint32_t function;
  std::array<uint32_t, 2> other;
  uint32_t status;
  std::array<uint32_t, 5> more;
  Handle object;
  uint32_t type;
  uint32_t flags;
  uint32_t attributes;
  std::array<uint32_t, 7> rest;
  uint64_t size;

  [[nodiscard]] bool in_host_memory() const { return (attributes >> 25 & 3) == 1; }
};

static_assert(sizeof(ShortAlloc) == 32 && sizeof(LongAlloc) == 48 && offsetof(MemoryParameters, size) == 64);
static_assert(sizeof(Free) == 16 && sizeof(Duplicate) == 28 && sizeof(Control) == 32);
static_assert(offsetof(Heap, status) == 20 && offsetof(Heap, object) == 44 && offsetof(Heap, size) == 88);

}  // namespace gpuslice::guest::nvidia::rm
