#include "admission/survey.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "admission/posting.h"
#include "base/error.h"

namespace gpuslice::admission {
namespace {

constexpr Duration kLongestSweep = 3ms;
/// Seconds after which a slice that still has no record has been abandoned.
constexpr time_t kLongestCreation = 60;
/// The note of ended slices is made afresh this often, in seconds, and only if it is long enough to save time.
constexpr time_t kNoteLifetime = 600;
constexpr size_t kLeastNoted = 64;

auto seniority(const Record& record) { return std::pair(record.started, record.id); }

std::vector<LiveSlice> read_claims(const std::string& state_dir) {
  const Time now = Clock::now();
  std::vector<LiveSlice> claims;
  for (const std::string& name : names_in(state_dir, kClaimPrefix)) {
    const File file = open_posting(fmt::format("{}/{}", state_dir, name));
    ClaimHead head;
    if (file.read(writable_bytes_of(head)) != sizeof head || head.tag != ClaimHead::kTag || head.lapses_at < now ||
        head.lapses_at > Clock::now() + ClaimHead::kLongest)
      continue;
    try {
      const Record record = Record::read(file, name, sizeof head);
      claims.push_back({{state_dir, record.id}, record, file.owner(), true});
      if (head.parent != 0) claims.back().enclosing.push_back({.id = head.parent});
    } catch (const Error&) {
      continue;  // it is being written, and its maker has yet to look
    }
  }
  std::ranges::sort(claims, {}, [](const LiveSlice& claim) { return seniority(claim.record); });
  return claims;
}

std::string note_path(const std::string& state_dir) { return fmt::format("{}/ended-v1.{}", state_dir, geteuid()); }

std::vector<uint64_t> read_note(const std::string& state_dir) {
  constexpr size_t kMostNoted = 1'000'000;
  const File file = File::try_open(note_path(state_dir).c_str(), O_RDONLY);
  struct stat status {};
  if (fstat(file.fd(), &status) != 0 || status.st_uid != geteuid() || time(nullptr) - status.st_mtime > kNoteLifetime)
    return {};
  std::vector<uint64_t> ids(std::min<size_t>(status.st_size / sizeof(uint64_t), kMostNoted));
  ids.resize(file.read(std::as_writable_bytes(std::span(ids))) / sizeof(uint64_t));
  return ids;
}

void write_note(const std::string& state_dir, std::vector<uint64_t> ids) {
  std::ranges::sort(ids);
  const std::string draft = fmt::format("{}.{:016x}", note_path(state_dir), random_id());
  if (!File::try_create(draft, 0600).write(std::as_bytes(std::span(ids))) ||
      rename(draft.c_str(), note_path(state_dir).c_str()) != 0)
    unlink(draft.c_str());
}

/// A slice that is being made has no process yet either. Its record is locked before it is written.
bool has_ended(const SliceDir& dir, const struct stat& directory) {
  SliceKind kind{};
  const bool written =
      File::try_open(dir.record().c_str(), O_RDONLY).read(writable_bytes_of(kind), offsetof(Record, kind)) != 0;
  if (written && (kind == SliceKind::kPod || kind == SliceKind::kStanding)) return false;
  return (written || time(nullptr) - directory.st_mtime > kLongestCreation) && !dir.running();
}

}  // namespace

Survey::Survey(const std::string& state_dir, uint64_t own_slice, uint64_t own_claim)
    : state_dir_(state_dir), known_ended_(read_note(state_dir)) {
  // A claim is removed after what it claimed has been written down. In this order, one of the two is seen.
  std::vector<LiveSlice> claims = read_claims(state_dir);
  Listing listing = list_slices(state_dir, known_ended_);
  ended_ = std::move(listing.ended);
  all_ = std::move(listing.slices);
  if (own_slice != 0) std::erase_if(all_, [&](const LiveSlice& slice) { return slice.record.id == own_slice; });
  slice_count_ = all_.size();
  for (LiveSlice& claim : claims) {
    const auto granted = [&](const LiveSlice& slice) { return slice.record.id == claim.record.id; };
    if (claim.record.id != own_claim && std::ranges::none_of(slices(), granted)) all_.push_back(std::move(claim));
  }
}

std::span<const LiveSlice> Survey::with_claims_before(const Record& claim) const {
  size_t count = slice_count_;
  while (count < all_.size() && seniority(all_[count].record) < seniority(claim)) ++count;
  return std::span(all_).first(count);
}

void Survey::sweep() const {
  const Time deadline = Clock::now() + kLongestSweep;
  std::vector<uint64_t> kept = known_ended_;
  for (const SliceDir& dir : ended_) {
    struct stat status {};
    if (lstat(dir.path().c_str(), &status) != 0) continue;
    if (status.st_uid != geteuid() && geteuid() != 0) {
      if (has_ended(dir, status)) kept.push_back(dir.id());
    } else if (std::error_code raced; Clock::now() < deadline && has_ended(dir, status)) {
      std::filesystem::remove_all(dir.path(), raced);
    }
  }
  if (kept.size() >= known_ended_.size() + kLeastNoted) write_note(state_dir_, std::move(kept));
}

}  // namespace gpuslice::admission
