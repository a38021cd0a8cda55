#include "node/pod_slices.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>

#include "admission/admission.h"
#include "base/text.h"

namespace gpuslice::node {
namespace {

namespace fs = std::filesystem;

/// A kubelet that has just started lists no pods for a moment.
constexpr Duration kAbsence = 10s;

/// Written last, so a slice that has it is whole.
std::string key_path(const SliceDir& dir) { return dir.path() + "/key-v1"; }

std::string text_of(const Key& key) { return fmt::format("{}\n", fmt::join(key, "\n")); }

uint64_t id_of(const Key& key) { return stable_hash(text_of(key)); }

/// A slice has it until the kubelet first lists its container.
std::string first_name(const Key& key) { return fmt::format("pod-{:016x}", id_of(key)); }

}  // namespace

PodSlices::PodSlices(const Options& options, const Fleet& fleet, const Registry& registry)
    : options_(options), registry_(registry), libraries_(options.data_dir, fleet.inventory()) {
  // The kubelet makes a missing host directory for its own user alone.
  constexpr auto kOpenToAll = static_cast<fs::perms>(01777);
  if (fs::status(registry.path()).permissions() != kOpenToAll) fs::permissions(registry.path(), kOpenToAll);
  for (const auto& entry : fs::directory_iterator(registry.path())) {
    const auto dir = SliceDir::at(entry.path().string());
    const File file = dir ? File::try_open(key_path(*dir).c_str(), O_RDONLY) : File();
    if (!file || file.owner() != geteuid()) continue;
    std::ifstream lines(key_path(*dir));
    const Key key(std::istream_iterator<std::string>(lines), {});
    if (dir_of(key).path() != dir->path()) continue;
    const Record record = Record::read(File::open(dir->record(), O_RDONLY), dir->record());
    entries_[key] = {.listed_at = record.name() != first_name(key) ? std::optional(Clock::now()) : std::nullopt};
  }
  advertise(fleet);
}

void PodSlices::advertise(const Fleet& fleet) {
  for (const Card& card : fleet.cards()) {
    if (!card.mig)
      adverts_.push_back(admission::advertise(registry_, "kubernetes-" + card.id, card.device, fleet.advertised(card)));
  }
}

SliceDir PodSlices::dir_of(const Key& key) const { return {registry_.path(), id_of(key)}; }

bool PodSlices::has(const Key& key) {
  const std::scoped_lock lock(mutex_);
  return entries_.contains(key) && fs::exists(key_path(dir_of(key)));
}

Edits PodSlices::ensure(const Grant& grant) {
  if (grant.parts.empty()) throw Error("no device was asked for");
  if (grant.parts.front().card->mig) return edits_for(options_, grant, nullptr);
  if (grant.parts.size() > kMaxDevices) throw Error("a slice can have at most {} devices", kMaxDevices);
  const std::scoped_lock lock(mutex_);
  const SliceDir dir = dir_of(grant.key);
  if (!entries_.contains(grant.key) || !fs::exists(key_path(dir))) create(grant);
  return edits_for(options_, grant, &dir);
}

void PodSlices::create(const Grant& grant) {
  admission::PodRequest request{id_of(grant.key), first_name(grant.key), {}, grant.weight, grant.priority, grant.swap};
  for (const Grant::Part& part : grant.parts)
    request.parts.push_back({part.card->device, part.limit, part.cap, part.minimum});
  const SliceDir dir = dir_of(grant.key);
  admit_pod(registry_, request);
  libraries_.link(dir);
  const std::string key = text_of(grant.key);
  File::create(key_path(dir), std::as_bytes(std::span(key)), key.size());
  entries_[grant.key] = {};
  if (options_.verbose) say(fmt::format("slice {} has {}", request.name, fmt::join(grant.key, ", ")));
}

void PodSlices::erase(const Key& key) {
  fs::remove(key_path(dir_of(key)));
  fs::remove_all(dir_of(key).path());
  entries_.erase(Key(key));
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
    if (overlaps && dir_of(key).members().empty()) erase(key);
  }
}

// The kubelet does not list init containers, so a slice that it has never listed waits for `release_ids`.
void PodSlices::reconcile(const std::map<Key, Owner>& owners) {
  const std::scoped_lock lock(mutex_);
  const Time now = Clock::now();
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [key, entry] = *next++;
    if (const auto listed = owners.find(key); listed != owners.end()) {
      if (entry.owner != listed->second) rename(key, listed->second);
      entry = {listed->second, now};
    } else if (entry.listed_at && now - *entry.listed_at > kAbsence && dir_of(key).members().empty()) {
      // A claim's slice lasts until the kubelet unprepares it.
      if (options_.mode == Mode::kDevicePlugin) erase(key);
    }
  }
}

void PodSlices::rename(const Key& key, const Owner& owner) const {
  std::string name = fmt::format("{}.{}.{}", owner.name_space, owner.pod, owner.container);
  std::replace_if(name.begin(), name.end(), std::not_fn(is_name_character), '_');
  if (name.size() > kMaxNameLength) name = fmt::format("{:.54}-{:08x}", name, static_cast<uint32_t>(id_of(key)));
  admission::rename(dir_of(key), name);
}

std::map<uint64_t, std::pair<SliceDir, Owner>> PodSlices::owned() {
  const std::scoped_lock lock(mutex_);
  std::map<uint64_t, std::pair<SliceDir, Owner>> all;
  for (const auto& [key, entry] : entries_) {
    if (entry.owner) all.emplace(id_of(key), std::pair(dir_of(key), *entry.owner));
  }
  return all;
}

}  // namespace gpuslice::node
