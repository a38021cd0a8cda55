// The slices of this node's containers. Their files are all the state there is, so a restart loses nothing.
#pragma once

#include <mutex>

#include "node/container.h"
#include "state/registry.h"

namespace gpuslice::node {

struct Owner {
  std::string name_space;
  std::string pod;
  std::string container;

  bool operator==(const Owner&) const = default;
};

class PodSlices {
 public:
  /// Also reserves what the node advertises, for as long as this object lives.
  PodSlices(const Options& options, const Fleet& fleet, const Registry& registry);

  /// Makes the grant's slice, unless it exists.
  Edits ensure(const Grant& grant);
  [[nodiscard]] bool has(const Key& key);
  void remove(const Key& key);
  /// The kubelet is handing these IDs out again, so earlier slices with any of them have no container.
  void release_ids(const Key& ids);

  /// Takes the kubelet's list of who has what: names slices, and removes those of pods that have ended.
  void reconcile(const std::map<Key, Owner>& owners);
  /// By the slice's ID.
  std::map<uint64_t, std::pair<SliceDir, Owner>> owned();
  [[nodiscard]] const Libraries& libraries() const { return libraries_; }

 private:
  struct Entry {
    std::optional<Owner> owner;
    std::optional<Time> listed_at;
  };

  [[nodiscard]] SliceDir dir_of(const Key& key) const;
  void create(const Grant& grant);
  void erase(const Key& key);
  void rename(const Key& key, const Owner& owner) const;
  void advertise(const Fleet& fleet);

  const Options& options_;
  const Registry& registry_;
  const Libraries libraries_;
  std::vector<File> adverts_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace gpuslice::node
