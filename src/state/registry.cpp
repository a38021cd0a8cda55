#include "state/registry.h"

#include <sys/auxv.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "base/error.h"

namespace gpuslice {
namespace {

namespace fs = std::filesystem;

constexpr Duration kLockPatience = 10s;

std::vector<SliceDir> slices_in(const std::string& path) {
  std::vector<SliceDir> dirs;
  std::error_code gone;
  for (fs::directory_iterator entry(path, gone); entry != fs::directory_iterator(); entry.increment(gone)) {
    const auto dir = SliceDir::at(entry->path().string());
    if (dir && !entry->is_symlink(gone) && dir->lineage().size() <= SliceDir::kMaxDepth) dirs.push_back(*dir);
  }
  return dirs;
}

SliceKind kind_of(const SliceDir& dir) {
  Record record;
  return File::try_open(dir.record().c_str(), O_RDONLY).read(writable_bytes_of(record)) != 0 ? record.kind
                                                                                             : SliceKind::kCommand;
}

void collect(const std::string& path, const std::vector<Record>& enclosing, std::vector<LiveSlice>& slices) {
  for (const SliceDir& dir : slices_in(path)) {
    std::vector<pid_t> processes = all_members(dir);
    const File file = File::try_open(dir.record().c_str(), O_RDONLY);
    if (!file || (processes.empty() && kind_of(dir) != SliceKind::kStanding)) continue;
    try {
      slices.push_back({dir, Record::read(file, dir.record()), file.owner(), std::move(processes), enclosing});
    } catch (const Error& error) {
      say(fmt::format("leaving out a slice: {}", error.what()));
      continue;
    }
    std::vector<Record> around{slices.back().record};
    around.insert(around.end(), enclosing.begin(), enclosing.end());
    collect(dir.path(), around, slices);
  }
}

void sweep_in(const std::string& path) {
  for (const SliceDir& dir : slices_in(path)) {
    if (!all_members(dir).empty()) {
      sweep_in(dir.path());
    } else if (const SliceKind kind = kind_of(dir); kind != SliceKind::kPod && kind != SliceKind::kStanding) {
      std::error_code someone_elses;
      fs::remove_all(dir.path(), someone_elses);
    }
  }
}

}  // namespace

std::vector<pid_t> all_members(const SliceDir& dir) {
  std::vector<pid_t> pids = dir.members();
  for (const SliceDir& inner : slices_in(dir.path())) {
    const std::vector<pid_t> more = all_members(inner);
    pids.insert(pids.end(), more.begin(), more.end());
  }
  std::sort(pids.begin(), pids.end());
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());
  return pids;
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

std::string installed_guests() {
  // Not /proc/self/exe, which follows a program that an upgrade moves aside, to where anyone can make its neighbours.
  static const std::string found = [] {
    std::error_code moved;
    const fs::path started = fs::canonical(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), moved);
    if (moved) throw Error("gpuslice was moved or removed as it started; run it again");
    return started.parent_path().parent_path() / "lib/gpuslice";
  }();
  return found;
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
  std::vector<LiveSlice> slices;
  collect(path_, {}, slices);
  std::sort(slices.begin(), slices.end(),
            [](const LiveSlice& a, const LiveSlice& b) { return a.record.started < b.record.started; });
  return slices;
}

std::vector<Record> Registry::outermost_records(const std::vector<LiveSlice>& slices) const {
  std::vector<Record> records;
  for (const LiveSlice& slice : slices) {
    if (slice.enclosing.empty() && slice.record.kind != SliceKind::kPod) records.push_back(slice.record);
  }
  for (const SliceDir& dir : slices_in(path_)) {
    try {
      if (kind_of(dir) == SliceKind::kPod)
        records.push_back(Record::read(File::open(dir.record(), O_RDONLY), dir.record()));
    } catch (const Error&) {
      continue;  // `list` reports the damage, once the pod has a process
    }
  }
  return records;
}

File Registry::lock() const {
  File directory(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory) throw system_error("open", path_);
  const Time deadline = Clock::now() + kLockPatience;
  for (Duration pause = 200us; flock(directory.fd(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) throw system_error("lock", path_);
    if (Clock::now() > deadline) {
      throw Error("{} has been locked for {} s; `lslocks` shows by which process", path_, kLockPatience / 1s);
    }
    std::this_thread::sleep_for(pause);
    pause = std::min<Duration>(2 * pause, 20ms);
  }
  return directory;
}

void Registry::sweep() const { sweep_in(path_); }

}  // namespace gpuslice
