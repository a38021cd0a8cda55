#include "state/registry.h"

#include <algorithm>

#include "base/error.h"

namespace gpuslice {
namespace {

/// Whether the slice lasts with no process.
bool stands(const File& record) {
  SliceKind kind = SliceKind::kCommand;
  (void)record.read(writable_bytes_of(kind), offsetof(Record, kind));
  return kind == SliceKind::kPod || kind == SliceKind::kStanding;
}

bool is_damaged(const File& record) {
  try {
    if (std::byte first{}; record.read(writable_bytes_of(first)) != 0) Record::read(record, "");
    return false;
  } catch (const Error&) {
    return true;
  }
}

/// Every `run` does this twice for each slice, so it makes few system calls.
void collect(std::vector<SliceDir> dirs, const std::vector<Record>& enclosing, Listing& listing) {
  for (SliceDir& dir : dirs) {
    const File file = File::try_open(dir.record().c_str(), O_RDONLY);
    const bool running = enclosing.empty() ? file.any_locked(0, INT64_MAX) : dir.running();
    if (!file || !(running || stands(file))) {
      if (!running) listing.ended.push_back(std::move(dir));
      continue;
    }
    try {
      const bool may_enclose = running && dir.others_have_members(file);
      const Record record = Record::read(file, dir.record());
      listing.slices.push_back({dir, record, file.owner(), running, enclosing});
      if (!may_enclose && enclosing.empty()) continue;
      std::vector<Record> around{record};
      around.insert(around.end(), enclosing.begin(), enclosing.end());
      collect(SliceDir::all_in(dir.path()), around, listing);
    } catch (const Error& error) {
      // A record is locked before it is written, so it may have been caught empty.
      if (running && is_damaged(file)) listing.damage.emplace_back(error.what());
    }
  }
}

}  // namespace

Listing list_slices(const std::string& state_dir, std::span<const uint64_t> known_ended) {
  std::vector<SliceDir> dirs = SliceDir::all_in(state_dir);
  std::erase_if(dirs, [&](const SliceDir& dir) { return std::ranges::binary_search(known_ended, dir.id()); });
  Listing listing;
  listing.slices.reserve(2 * dirs.size());  // growing would copy every record
  collect(std::move(dirs), {}, listing);
  return listing;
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
