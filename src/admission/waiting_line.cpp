#include "admission/waiting_line.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "state/record.h"

namespace gpuslice::admission {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "wait-v1.";
constexpr Duration kLapse = 700ms;

}  // namespace

PlaceInLine::PlaceInLine(std::string state_dir, const std::vector<Uuid>& wanted)
    : state_dir_(std::move(state_dir)),
      name_(fmt::format("{}{:020}.{}", kPrefix, Clock::now().time_since_epoch().count(), getpid())),
      file_(File::try_create(state_dir_ + "/" + name_, 0644)) {
  if (!file_ || !file_.lock_byte(0, F_WRLCK) || !file_.write(std::as_bytes(std::span(wanted)))) {
    throw system_error("create a file in", state_dir_);
  }
}

PlaceInLine::~PlaceInLine() { unlink((state_dir_ + "/" + name_).c_str()); }

std::vector<Uuid> PlaceInLine::wanted_ahead() const {
  futimens(file_.fd(), nullptr);
  std::vector<Uuid> wanted;
  for (const auto& entry : fs::directory_iterator(state_dir_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix) || name >= name_) continue;
    const File file = File::try_open(entry.path().c_str(), O_RDONLY);
    std::error_code gone;
    if (!file.any_locked(0, 1)) {
      fs::remove(entry, gone);
    } else if (entry.last_write_time(gone) > fs::file_time_type::clock::now() - kLapse) {
      std::array<Uuid, 4 * kMaxDevices> devices;
      const size_t count = file.read(writable_bytes_of(devices)) / sizeof(Uuid);
      wanted.insert(wanted.end(), devices.begin(), devices.begin() + count);
    }
  }
  return wanted;
}

}  // namespace gpuslice::admission
