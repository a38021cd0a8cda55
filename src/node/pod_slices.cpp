#include "node/pod_slices.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>

#include "admission/admission.h"
#include "base/text.h"
#include "node/tables.h"
#include "state/ledger.h"

namespace gpuslice::node {
namespace {

namespace fs = std::filesystem;

/// A kubelet that has just started lists no pods for a moment.
constexpr Duration kAbsence = 10s;

/// Written last, so a slice that has it is whole.
std::string key_path(const SliceDir& dir) { return dir.path() + "/key-v1"; }

std::string text_of(const Key& key) { return fmt::format("{}\n", fmt::join(key, "\n")); }

/// A slice has it until the kubelet first lists its container.
std::string first_name(const Key& key) { return fmt::format("pod-{:016x}", id_of(key)); }

/// Otherwise it is a claim's, which lasts until the kubelet unprepares it.
bool has_virtual_devices(const Key& key) {
  return key.begin()->starts_with("GPU-") || key.begin()->starts_with("CPU-");
}

void write_key(const SliceDir& dir, const Key& key) {
  const std::string text = text_of(key);
  File::create(key_path(dir), std::as_bytes(std::span(text)), text.size());
}

}  // namespace

uint64_t id_of(const Key& key) { return stable_hash(text_of(key)); }

bool PodSlice::in_use() const { return running || Clock::now() - seen_at < kAbsence; }

PodSlices::PodSlices(const Options& options, const Fleet& fleet, const Registry& registry)
    : options_(options), fleet_(fleet), registry_(registry) {
  (void)libraries();
  // The kubelet makes a missing host directory for its own user alone.
  constexpr auto kOpenToAll = static_cast<fs::perms>(01777);
  if (fs::status(registry.path()).permissions() != kOpenToAll) fs::permissions(registry.path(), kOpenToAll);
  for (const SliceDir& dir : SliceDir::all_in(registry.path())) {
    const File file = File::try_open(key_path(dir).c_str(), O_RDONLY);
    if (!file || file.owner() != geteuid()) continue;
    std::ifstream lines(key_path(dir));
    const Key key(std::istream_iterator<std::string>(lines), {});
    if (id_of(key) != dir.id()) continue;
    Entry& entry = entries_.emplace(key, Entry{{key, dir}}).first->second;
    examine(entry);
    entry.ever_listed = !entry.record || entry.record->name() != first_name(key);
  }
  for (const Card& card : fleet.cards()) {
    if (!card.mig)
      adverts_.push_back(admission::advertise(registry_, "kubernetes-" + card.id, card.device, fleet.advertised(card)));
  }
}

std::string PodSlices::spec_path(const Key& key) const {
  return fmt::format("{}/gpuslice-container-{:016x}.json", options_.cdi_dir, id_of(key));
}

void PodSlices::examine(Entry& entry) {
  const SliceDir& dir = entry.dir;
  std::string damage;
  try {
    try {
      entry.record = Record::read(File::open(dir.record(), O_RDONLY), dir.record());
    } catch (const Error& error) {
      if (!entry.record) throw;
      admission::restore(dir, *entry.record);
      say(fmt::format("{}; mended it", error.what()));
    }
    if (!fs::exists(key_path(dir))) write_key(dir, entry.key);
    // Only while there is something to copy, since each copy keeps a descriptor.
    if (dir.running() || entry.running) entry.ledger_copy.refresh(dir);
    (void)Ledger::snapshot(LiveSlice{dir, *entry.record}.ledger());
  } catch (const std::exception& error) {
    damage = error.what();
  }
  entry.running = dir.running();
  if (entry.running) entry.unjoined_since.reset();
  if (!entry.running) entry.ledger_copy = {};
  if (std::exchange(entry.damage, damage) != damage && !damage.empty())
    say(fmt::format("{}; the slice is made again when its container next starts", damage));
}

void PodSlices::tend() {
  const std::scoped_lock lock(mutex_);
  for (auto& [key, entry] : entries_) examine(entry);
  ++generation_;
  keep_tables(registry_.path(), fleet_, !entries_.empty());
}

bool PodSlices::is_whole(const Key& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  examine(entry);
  if (!entry.damage.empty() && entry.running) throw Error("{}; end the pods that have this slice", entry.damage);
  if (!entry.damage.empty()) return false;
  libraries().link(entry.dir);
  if (!entry.running) entry.unjoined_since = Clock::now();
  return true;
}

bool PodSlices::check(const Key& key) {
  const std::scoped_lock lock(mutex_);
  keep_tables(registry_.path(), fleet_, !entries_.empty());
  return is_whole(key);
}

Edits PodSlices::ensure(const Grant& grant) {
  if (grant.parts.empty()) throw Error("no device was asked for");
  if (grant.parts.front().card->mig) return slice_edits(options_, grant, nullptr);
  if (grant.parts.size() > kMaxDevices) throw Error("a slice can have at most {} devices", kMaxDevices);
  const std::scoped_lock lock(mutex_);
  keep_tables(registry_.path(), fleet_, !entries_.empty());
  if (!is_whole(grant.key)) create(grant);
  const SliceDir dir = dir_of(grant.key);
  return slice_edits(options_, grant, &dir);
}

/// Kubernetes counts by the settings of today. Pods that are running may have been given more by earlier ones.
void PodSlices::require_room(const Grant& grant) const {
  for (const Grant::Part& part : grant.parts) {
    Bytes fixed = grant.swap ? Bytes{} : part.limit;
    Bytes movable = grant.swap ? part.limit : Bytes{};
    for (const auto& [key, entry] : entries_) {
      const auto index = entry.record && key != grant.key ? entry.record->find(part.card->device.uuid) : std::nullopt;
      if (!index || !entry.in_use()) continue;
      const Bytes limit = entry.record->devices()[*index].limit.get();
      if (entry.record->swappable != 0) movable = std::max(movable, limit);
      if (entry.record->swappable == 0) fixed += limit;
    }
    if (fixed + movable <= part.card->device.total) continue;
    throw Error(
        "{} has {}, and pods that started under other settings leave too little of it for {}; wait for them to end",
        part.card->id, to_string(part.card->device.total), to_string(part.limit));
  }
}

void PodSlices::create(const Grant& grant) {
  require_room(grant);
  admission::PodRequest request{id_of(grant.key), first_name(grant.key), {}, grant.weight, grant.priority, grant.swap};
  for (const Grant::Part& part : grant.parts)
    request.parts.push_back({part.card->device, part.limit, part.cap, part.minimum});
  const SliceDir dir = dir_of(grant.key);
  admit_pod(registry_, request);
  container::make_ledger_private(dir);
  libraries().link(dir);
  write_key(dir, grant.key);
  examine(entries_.insert_or_assign(grant.key, Entry{{grant.key, dir}}).first->second);
  ++generation_;
  if (options_.verbose) say(fmt::format("slice {} has {}", request.name, fmt::join(grant.key, ", ")));
}

void PodSlices::erase(const Key& key) {
  fs::remove(key_path(dir_of(key)));
  fs::remove_all(dir_of(key).path());
  unlink(spec_path(key).c_str());
  entries_.erase(Key(key));
  ++generation_;
}

void PodSlices::remove(const Key& key) {
  const std::scoped_lock lock(mutex_);
  erase(key);
}

void PodSlices::release_ids(const Key& ids) {
  const std::scoped_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const Key& key = next++->first;
    const bool overlaps = std::any_of(key.begin(), key.end(), [&](const std::string& id) { return ids.contains(id); });
    if (overlaps && !dir_of(key).running()) erase(key);
  }
}

// The kubelet does not list init containers, so a slice that it has never listed waits for `release_ids`.
void PodSlices::reconcile(const std::map<Key, Owner>& owners) {
  const std::scoped_lock lock(mutex_);
  const Time now = Clock::now();
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [key, entry] = *next++;
    if (const auto listed = owners.find(key); listed != owners.end()) {
      if (entry.owner != listed->second && entry.damage.empty()) rename(key, listed->second);
      if (!entry.ever_listed && entry.unjoined_since) entry.unjoined_since = now;
      entry.owner = listed->second;
      entry.seen_at = now;
      entry.ever_listed = true;
    } else if (entry.ever_listed && !entry.in_use() && has_virtual_devices(key)) {
      erase(key);
    }
  }
}

void PodSlices::rename(const Key& key, const Owner& owner) const {
  std::string name = fmt::format("{}.{}.{}", owner.name_space, owner.pod, owner.container);
  std::replace_if(name.begin(), name.end(), std::not_fn(is_name_character), '_');
  if (name.size() > kMaxNameLength) name = fmt::format("{:.54}-{:08x}", name, static_cast<uint32_t>(id_of(key)));
  admission::rename(dir_of(key), name);
}

std::vector<PodSlice> PodSlices::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<PodSlice> slices;
  slices.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) slices.push_back(entry);
  return slices;
}

}  // namespace gpuslice::node
