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

struct PodSlice {
  Key key;
  SliceDir dir;
  /// As it was last seen whole.
  std::optional<Record> record;
  std::optional<Owner> owner;
  /// When the kubelet last listed it, or else when this process first knew of it.
  Time seen_at = Clock::now();
  bool ever_listed = false;
  bool running = false;
  /// Since when its container may have been running; nothing once a process has joined.
  std::optional<Time> unjoined_since = Clock::now();
  /// What could not be mended; empty if nothing.
  std::string damage;

  /// Its container is running, or may be about to.
  [[nodiscard]] bool in_use() const;
};

/// A slice's ID, and the name of its CDI device, follow from its key.
uint64_t id_of(const Key& key);

class PodSlices {
 public:
  /// Also reserves what the node advertises, for as long as this object lives.
  PodSlices(const Options& options, const Fleet& fleet, const Registry& registry);

  /// Makes the grant's slice, unless it exists whole.
  Edits ensure(const Grant& grant);
  /// For a container that is about to start. False if its slice must be made again.
  [[nodiscard]] bool check(const Key& key);
  void remove(const Key& key);
  /// The kubelet is handing these IDs out again, so earlier slices with any of them have no container.
  void release_ids(const Key& ids);

  /// Takes the kubelet's list of who has what: names slices, and removes those of pods that have ended.
  void reconcile(const std::map<Key, Owner>& owners);
  /// Mends what it can, and refreshes the ledgers' copies.
  void tend();

  [[nodiscard]] std::vector<PodSlice> all();
  /// Changes whenever the slices that are in use may have.
  [[nodiscard]] uint64_t generation() const { return generation_; }
  /// Those of the driver that is installed now.
  [[nodiscard]] Libraries libraries() const { return {options_.data_dir, fleet_.inventory()}; }
  /// Of the CDI spec for a device plugin's container.
  [[nodiscard]] std::string spec_path(const Key& key) const;

 private:
  struct Entry : PodSlice {
    container::LedgerCopy ledger_copy;
  };

  [[nodiscard]] SliceDir dir_of(const Key& key) const { return {registry_.path(), id_of(key)}; }
  bool is_whole(const Key& key);
  void require_room(const Grant& grant) const;
  void create(const Grant& grant);
  void erase(const Key& key);
  void rename(const Key& key, const Owner& owner) const;
  static void examine(Entry& entry);

  const Options& options_;
  const Fleet& fleet_;
  const Registry& registry_;
  std::vector<File> adverts_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::atomic<uint64_t> generation_{1};
};

}  // namespace gpuslice::node
