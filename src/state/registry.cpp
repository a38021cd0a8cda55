#include "state/registry.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace gpuslice {

// Every `run` does this for each slice, so it makes few system calls.
void Listing::add(SliceDir dir, const std::vector<Record>& enclosing) {
  const File file = File::try_open_any(dir.record().c_str(), O_RDONLY | O_NOFOLLOW);
  Record record{.extension_size = 0};
  // A record is locked before it is written. So one that has contents, and then no lock, has ended.
  const size_t size = file.read(writable_bytes_of(record));
  if (size == 0) return unfinished.push_back(std::move(dir));
  const bool running = enclosing.empty() ? file.any_locked(0, INT64_MAX) : dir.running();
  if (!running && record.kind != SliceKind::kPod && record.kind != SliceKind::kStanding)
    return ended.push_back(std::move(dir));
  try {
    record.require_sound(size, dir.record());
  } catch (const Error& error) {
    if (running) damage.emplace_back(error.what());
    return;
  }
  slices.push_back({std::move(dir), record, running, enclosing});
  if (!running || !record.may_enclose()) return;
  std::vector<Record> around{record};
  around.insert(around.end(), enclosing.begin(), enclosing.end());
  for (SliceDir& inner : SliceDir::all_in(slices.back().dir.path())) add(std::move(inner), around);
}

void Listing::make_room(size_t more) {
  constexpr size_t kSpare = 64;
  if (slices.capacity() < slices.size() + more) slices.reserve(2 * (slices.size() + more) + kSpare);
}

void Listing::append(Listing other) {
  std::ranges::move(other.slices, std::back_inserter(slices));
  std::ranges::move(other.ended, std::back_inserter(ended));
  std::ranges::move(other.unfinished, std::back_inserter(unfinished));
  std::ranges::move(other.damage, std::back_inserter(damage));
}

Listing list_slices(const std::string& state_dir) {
  std::vector<SliceDir> dirs = SliceDir::all_in(state_dir);
  Listing listing;
  listing.make_room(dirs.size());
  for (SliceDir& dir : dirs) listing.add(std::move(dir));
  return listing;
}

std::string LiveSlice::ledger() const {
  const bool contained = record.kind == SliceKind::kPod || record.kind == SliceKind::kStanding;
  return contained && access(dir.private_ledger().c_str(), R_OK) == 0 ? dir.private_ledger() : dir.ledger();
}

uid_t LiveSlice::owner() const {
  struct stat status {};
  return lstat(dir.path().c_str(), &status) == 0 ? status.st_uid : 0;
}

std::optional<Bytes> LiveSlice::limit(const Uuid& device) const {
  std::optional<Bytes> tightest;
  const auto narrow = [&](const Record& slice) {
    const auto index = slice.find(device);
    const Bytes limit = index ? slice.devices()[*index].limit.get() : Bytes{};
    if (limit.count != 0) tightest = std::min(tightest.value_or(limit), limit);
  };
  narrow(record);
  std::for_each(enclosing.begin(), enclosing.end(), narrow);
  return tightest;
}

Fraction LiveSlice::cap(const Uuid& device) const {
  const auto of = [&](const Record& slice) { return slice.cap_on(slice.find(device).value_or(0)); };
  Fraction tightest = of(record);
  for (const Record& outer : enclosing) tightest = std::min(tightest, of(outer));
  return tightest;
}

Fraction LiveSlice::cap() const {
  Fraction loosest{0};
  for (const SliceDevice& entry : record.devices()) loosest = std::max(loosest, cap(entry.device.uuid));
  return loosest;
}

Fraction LiveSlice::minimum(const Uuid& device) const {
  return outermost().minimum_on(outermost().find(device).value_or(0));
}

Fraction LiveSlice::minimum() const {
  Fraction least;
  for (const SliceDevice& entry : record.devices()) least = std::min(least, minimum(entry.device.uuid));
  return least;
}

uint32_t LiveSlice::sm_share() const {
  uint32_t least = record.sm_share;
  for (const Record& outer : enclosing) least = tighter_share(least, outer.sm_share);
  return least;
}

bool LiveSlice::suspended() const {
  const auto is_suspended = [](const Record& slice) { return slice.suspended.get() != 0; };
  return is_suspended(record) || std::any_of(enclosing.begin(), enclosing.end(), is_suspended);
}

Registry::Registry(std::string path) : path_(std::move(path)) {
  if (path_.find_first_of(":; $") != std::string::npos) {
    throw Error(
        "the state directory {} has a colon, semicolon, space or dollar sign, which the dynamic loader "
        "misreads; set GPUSLICE_STATE_DIR to another",
        path_);
  }
  make_directory(path_, 01777);
}

std::vector<LiveSlice> Registry::list() const {
  Listing listing = list_slices(path_);
  for (const std::string& cause : listing.damage) say("leaving out a slice: " + cause);
  std::erase_if(listing.slices,
                [](const LiveSlice& slice) { return !slice.running && slice.record.kind == SliceKind::kPod; });
  std::ranges::sort(listing.slices, {}, [](const LiveSlice& slice) { return slice.record.started; });
  return std::move(listing.slices);
}

}  // namespace gpuslice
