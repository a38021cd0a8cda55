#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "guest/nvidia/rm/abi.h"
#include "guest/slice.h"

namespace gpuslice::guest::nvidia {

/// This process's objects in the kernel module: which GPU each is on, and what memory it keeps alive.
class RmObjects {
 public:
  struct Name {
    rm::Handle client;
    rm::Handle object;
  };

  /// `gpu` is the module's number for a device object; other objects are on their parent's GPU.
  void add(Name name, rm::Handle parent, std::optional<uint32_t> gpu, std::shared_ptr<Charge> memory);
  /// The copy keeps the original's memory alive.
  void duplicate(Name name, rm::Handle parent, Name original);
  /// Takes the object's descendants with it.
  void remove(Name name);

  /// Keeps `attachment` alive for as long as the object lives, in place of any earlier one.
  void attach(Name name, std::shared_ptr<void> attachment);

  void identify(Name name, const Uuid& uuid);
  /// Nothing until the driver has been seen asking for that GPU's UUID.
  std::optional<Uuid> uuid_of(Name name);

 private:
  struct Object {
    rm::Handle parent = 0;
    std::optional<uint32_t> gpu;
    size_t children = 0;
    std::shared_ptr<Charge> memory;
    std::shared_ptr<void> attachment;
  };

  static uint64_t key(Name name) { return uint64_t{name.client} << 32 | name.object; }
  Object* find(Name name);
  void insert(Name name, Object object);
  void erase(Name name);

  std::mutex mutex_;
  std::unordered_map<uint64_t, Object> objects_;
  std::map<uint32_t, Uuid> uuids_;
};

}  // namespace gpuslice::guest::nvidia
