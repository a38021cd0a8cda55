#include "state/shared_table.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice {
namespace {

template <class Row>
constexpr size_t kImageSize = 64 + Row::kMost*(sizeof(Row) + sizeof(uint64_t));

template <class Row>
uint64_t checksum(const Row& row) {
  uint64_t sum = 0x9e3779b97f4a7c15;
  for (const uint64_t word : std::bit_cast<std::array<uint64_t, sizeof(Row) / 8>>(row)) {
    sum = std::rotl((sum ^ word) * 0xff51afd7ed558ccd, 31);
  }
  return sum;
}

// These keep the policies' arithmetic in range, whoever wrote the row.
bool in_range(Time time) { return time >= kLongAgo && time < Time(Duration::max() / 2); }

template <class Row>
bool plausible_standing(const Row& row) {
  return in_range(row.heartbeat) && in_range(row.last_active) && std::abs(row.virtual_time) < 1e18 && row.weight >= 1 &&
         row.weight <= kMaxWeight && row.priority <= Priority::kHigh;
}

bool plausible(const SchedEntry& entry) {
  return plausible_standing(entry) && in_range(entry.active_since) && in_range(entry.turn_since) &&
         entry.duty_cycle <= 100;
}

bool plausible(const PersonEntry& entry) { return in_range(entry.heartbeat); }

bool plausible(const ResidencyEntry& entry) {
  const auto small = [](const ResidencyEntry::Part& part) {
    return part.resident + part.away + part.taking < Bytes{1ULL << 50};
  };
  return plausible_standing(entry) && in_range(entry.since) && entry.obstacle <= Obstacle::kStopped &&
         entry.part_count <= kMaxDevices && entry.name.back() == '\0' &&
         std::all_of(entry.part_array.begin(), entry.part_array.end(), small);
}

}  // namespace

std::string turns_path(const std::string& state_dir, const Device& device) {
  return fmt::format("{}/turns-v1.{}", state_dir, to_string(device.hardware()));
}

std::string people_path(const std::string& state_dir, const Device& device) {
  return fmt::format("{}/people-v1.{}", state_dir, to_string(device.hardware()));
}

std::string swap_path(const std::string& state_dir) { return state_dir + "/swap-v1"; }

std::string current_table(const std::string& path) {
  std::string name = path;
  struct stat status {};
  for (int number = 1; lstat(name.c_str(), &status) == 0 && (status.st_mode & (S_IFMT | 0666)) != (S_IFREG | 0666);
       ++number)
    name = fmt::format("{}.{}", path, number);
  return name;
}

bool is_current_table(int fd, const std::string& path) noexcept {
  try {
    struct stat ours {};
    struct stat named {};
    if (fstat(fd, &ours) != 0 || ours.st_nlink == 0 || (ours.st_mode & 0666) != 0666) return false;
    // If the path leads to no such file, as in a sandbox, there is none better.
    return lstat(current_table(path).c_str(), &named) != 0 || named.st_dev != ours.st_dev ||
           named.st_ino == ours.st_ino;
  } catch (const std::exception&) {
    return true;
  }
}

File open_table_file(const std::string& first_path) {
  const std::string path = current_table(first_path);
  if (access(path.c_str(), F_OK) != 0) {
    // It has its mode before it has its name. Of several who make it at once, one succeeds.
    make_directory(std::string(dir_name(path)), 01777);
    const std::string draft = fmt::format("{}.draft-{}", path, Clock::now().time_since_epoch().count());
    if (!File::try_create(draft, 0666)) throw system_error("create", path);
    (void)!link(draft.c_str(), path.c_str());
    unlink(draft.c_str());
  }
  File file = File::open(path, O_RDWR);
  const size_t size = base_name(path).starts_with("swap") ? kImageSize<ResidencyEntry> : kImageSize<SchedEntry>;
  if (fallocate(file.fd(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) != 0 && errno == ENOSPC)
    throw system_error("make room for", path);
  return file;
}

template <class Row>
SharedTable<Row>::SharedTable(std::string path, Role role, Open open)
    : path_(std::move(path)), role_(role), open_(std::move(open)) {
  static_assert(sizeof(Image) <= kImageSize<Row>);
  take_row();
}

template <class Row>
void SharedTable<Row>::take_row() {
  if (!file_.intact()) file_ = {};  // or the new one could get its number, and be closed for it
  const File file = open_(path_);
  for (size_t number = 0; number < Row::kMost; ++number) {
    if (role_ == Role::kMember && !file.lock_byte(static_cast<off_t>(number), F_WRLCK)) continue;
    wake_futex_ = Mapping(file, sizeof image_.wake_futex, PROT_READ);
    wake_futex_.keep_from_children();
    file_ = Descriptor(file);
    if (!file_.intact()) throw system_error("keep open", path_);
    own_ = role_ == Role::kMember ? number : Row::kMost;
    return;
  }
  throw Error("{} processes already take turns through {}, which is the most that can", Row::kMost, path_);
}

template <class Row>
void SharedTable<Row>::leave() noexcept {
  write({}, true);
  wake_futex_ = {};
  file_ = {};
}

template <class Row>
bool SharedTable<Row>::mend() noexcept {
  try {
    take_row();
    return true;
  } catch (const std::exception&) {
    return false;  // a file that has been removed still serves those who have it open
  }
}

template <class Row>
void SharedTable<Row>::follow_file() noexcept {
  if (!file_.intact() || !is_current_table(file_->fd(), path_)) mend();
}

template <class Row>
bool SharedTable<Row>::load(size_t& count) noexcept {
  image_.wake_futex = 0;
  const size_t size = std::max(file_->read(writable_bytes_of(image_)), offsetof(Image, entries));
  const size_t entries = (size - offsetof(Image, entries)) / sizeof(Entry);
  bool clean = true;
  count = 0;
  for (size_t number = 0; number < entries; ++number) {
    const Entry& entry = image_.entries[number];
    if (number == own_ || entry.row.slice == 0) continue;
    if (entry.checksum == checksum(entry.row) && plausible(entry.row)) {
      numbers_[count] = static_cast<uint16_t>(number);
      others_[count++] = entry.row;
    } else {
      clean = false;
    }
  }
  return clean;
}

template <class Row>
std::span<const Row> SharedTable<Row>::read() noexcept {
  size_t count = 0;
  if (!load(count)) load(count);  // a row may have been caught half written
  return {others_.data(), count};
}

template <class Row>
std::span<const Row> SharedTable<Row>::read_living(const std::function<bool(const Row&)>& in_doubt) noexcept {
  const size_t all = read().size();
  size_t count = 0;
  for (size_t index = 0; index < all; ++index) {
    if (in_doubt(others_[index]) && !alive(index)) continue;
    numbers_[count] = numbers_[index];
    others_[count++] = others_[index];
  }
  return {others_.data(), count};
}

template <class Row>
bool SharedTable<Row>::alive(size_t index) const noexcept {
  return file_->any_locked(numbers_[index], numbers_[index] + 1);
}

template <class Row>
void SharedTable<Row>::write(const Row& row, bool and_wake) noexcept {
  if (!file_.intact() && !mend()) return;
  // A write that fails leaves a row that goes stale, and the others ignore it.
  const Entry entry{row, checksum(row)};
  const auto offset = static_cast<off_t>(offsetof(Image, entries) + own_ * sizeof(Entry));
  if (file_->write(bytes_of(entry), offset) && and_wake) wake_waiters();
}

template <class Row>
void SharedTable<Row>::wake_waiters() noexcept {
  if (!file_.intact() && !mend()) return;
  const auto fresh = static_cast<uint32_t>(Clock::now().time_since_epoch().count());
  if (file_->write(bytes_of(fresh))) futex_wake(wake_futex_.template as<void>());
}

template class SharedTable<SchedEntry>;
template class SharedTable<PersonEntry>;
template class SharedTable<ResidencyEntry>;

}  // namespace gpuslice
