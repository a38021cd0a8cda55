#include "core/board.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>
#include <cmath>
#include <thread>

#include "core/error.h"

namespace gpuslice {
namespace {

uint64_t checksum(const Seat& seat) {
  uint64_t sum = 0x9e3779b97f4a7c15;
  for (const uint64_t word : std::bit_cast<std::array<uint64_t, sizeof(Seat) / 8>>(seat)) {
    sum = std::rotl((sum ^ word) * 0xff51afd7ed558ccd, 31);
  }
  return sum;
}

/// Keeps the policy's arithmetic in range, whoever wrote the seat.
bool plausible(const Seat& seat) {
  const auto in_range = [](Time time) { return time >= kLongAgo && time < Time(Duration::max() / 2); };
  return in_range(seat.heartbeat) && in_range(seat.last_active) && in_range(seat.active_since) &&
         in_range(seat.turn_since) && std::abs(seat.virtual_time) < 1e18 && seat.weight >= 1 &&
         seat.weight <= kMaxWeight && seat.priority <= Priority::kHigh && seat.density <= 100;
}

}  // namespace

File Board::open_file(const std::string& state_dir, const Uuid& device) {
  const std::string path = fmt::format("{}/turns-v1.{}", state_dir, to_string(device));
  // Not O_CREAT: fs.protected_regular refuses that on another user's file in a sticky directory.
  for (int attempt = 0; attempt < 10; ++attempt) {
    if (File file = File::try_create(path, 0666)) return file;
    if (errno != EEXIST) throw system_error("create", path);
    if (File file = File::try_open(path.c_str(), O_RDWR)) return file;
    std::this_thread::sleep_for(1ms);  // its maker may not have set its mode yet
  }
  return File::open(path, O_RDWR);
}

Board::Board(std::string state_dir, const Uuid& device, Role role)
    : state_dir_(std::move(state_dir)), device_(device), role_(role) {
  take_seat();
}

void Board::take_seat() {
  File file = open_file(state_dir_, device_);
  for (size_t number = 0; number < kMaxSeats; ++number) {
    if (role_ == Role::kTenant && !file.lock_byte(static_cast<off_t>(number), F_WRLCK)) continue;
    bell_ = Mapping(file, sizeof image_.bell, PROT_READ);
    bell_.keep_from_children();
    file_ = std::move(file);
    own_ = role_ == Role::kTenant ? number : kMaxSeats;
    return;
  }
  throw Error("{} processes already use this device, which is the most that can take turns", kMaxSeats);
}

void Board::follow_file() noexcept {
  struct stat status {};
  if (fstat(file_.fd(), &status) != 0 || status.st_nlink != 0) return;
  try {
    take_seat();
  } catch (const std::exception&) {
    return;  // the old file still serves those who have it open
  }
}

bool Board::load(size_t& count) noexcept {
  image_.bell = 0;
  const size_t size = std::max(file_.read(writable_bytes_of(image_)), offsetof(Image, entries));
  const size_t entries = (size - offsetof(Image, entries)) / sizeof(Entry);
  damaged_ = written_ != 0 && (own_ >= entries || image_.entries[own_].checksum != written_);
  bool clean = true;
  count = 0;
  for (size_t number = 0; number < entries; ++number) {
    const Entry& entry = image_.entries[number];
    if (number == own_ || entry.seat.slice == 0) continue;
    if (entry.checksum == checksum(entry.seat) && plausible(entry.seat)) {
      others_[count++] = entry.seat;
    } else {
      clean = false;
    }
  }
  return clean;
}

std::span<const Seat> Board::read() noexcept {
  size_t count = 0;
  if (!load(count)) load(count);  // a seat may have been caught half written
  return {others_.data(), count};
}

void Board::write(const Seat& seat, bool ring) noexcept {
  // A write that fails leaves a seat that goes stale, and the others ignore it.
  const Entry entry{seat, checksum(seat)};
  written_ = entry.checksum;
  const auto offset = static_cast<off_t>(offsetof(Image, entries) + own_ * sizeof(Entry));
  if (!file_.write(bytes_of(entry), offset) || !ring) return;
  const auto fresh = static_cast<uint32_t>(entry.checksum);
  if (file_.write(bytes_of(fresh))) futex_wake(bell_.as<void>());
}

}  // namespace gpuslice
