#include "admission/survey.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "admission/posting.h"
#include "admission/records.h"
#include "admission/two_threads.h"
#include "base/error.h"

namespace gpuslice::admission {
namespace {

constexpr Duration kLongestSweep = 3ms;
/// Seconds after which a slice that still has no record has been abandoned.
constexpr time_t kLongestCreation = 60;
/// The note of ended slices is made afresh this often, in seconds, and only if it is long enough to save time.
constexpr time_t kNoteLifetime = 600;
constexpr size_t kLeastNoted = 64;

constexpr std::string_view kMarkPrefix = "changed-v1.";

auto seniority(const Record& record) { return std::pair(record.started, record.id); }

std::vector<LiveSlice> read_claims(const std::string& state_dir, const std::vector<std::string>& names) {
  const Time now = Clock::now();
  std::vector<LiveSlice> claims;
  for (const std::string& name : names) {
    if (!name.starts_with(kClaimPrefix)) continue;
    const File file = open_posting(fmt::format("{}/{}", state_dir, name));
    ClaimHead head;
    if (file.read(writable_bytes_of(head)) != sizeof head || head.tag != ClaimHead::kTag || head.lapses_at < now ||
        head.lapses_at > Clock::now() + ClaimHead::kLongest)
      continue;
    try {
      const Record record = Record::read(file, name, sizeof head);
      claims.push_back({{state_dir, record.id}, record, true});
      if (head.parent != 0) claims.back().enclosing.push_back({.id = head.parent});
    } catch (const Error&) {
      continue;  // it is being written, and its maker has yet to look
    }
  }
  std::ranges::sort(claims, {}, [](const LiveSlice& claim) { return seniority(claim.record); });
  return claims;
}

/// Takes the pages of that many more slices in one call, which is quicker than a fault for each.
void prefault(Listing& listing, size_t more) {
  void* first = listing.slices.data() + listing.slices.size();
  size_t size = more * sizeof(LiveSlice);
  if (std::align(getpagesize(), 1, first, size) != nullptr) madvise(first, size, MADV_POPULATE_WRITE);
}

void read_slices(const std::string& state_dir, std::span<const uint64_t> ids, Listing& listing) {
  listing.make_room(ids.size());
  prefault(listing, ids.size());
  std::mutex mutex;
  in_two_threads(ids.size(), [&](size_t i) {
    Listing one;
    one.add({state_dir, ids[i]});
    const std::scoped_lock lock(mutex);
    listing.append(std::move(one));
  });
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

}  // namespace

Survey::Survey(std::string state_dir, uint64_t own_slice)
    : state_dir_(std::move(state_dir)), own_slice_(own_slice), noted_(read_note(state_dir_)), read_(noted_) {
  update();
}

void Survey::update(uint64_t own_claim) {
  names_ = names_in(state_dir_, own_claim != 0 ? kClaimPrefix : "");
  std::vector<LiveSlice> claims = read_claims(state_dir_, names_);
  // A claim is removed after what it claimed has been written down and marked. In this order, one of the two is seen.
  // Only a claimant must be sure of that.
  if (own_claim != 0) names_ = names_in(state_dir_, "");
  std::vector<std::string> marks;
  std::vector<uint64_t> ids;
  for (const std::string& name : names_) {
    if (const auto id = SliceDir::id_in_name(name)) ids.push_back(*id);
    if (name.starts_with(kMarkPrefix)) marks.push_back(name);
  }
  std::vector<LiveSlice>& all = listing_.slices;
  all.erase(all.begin() + static_cast<ptrdiff_t>(slice_count_), all.end());
  listing_.unfinished.clear();
  if (std::exchange(marks_, marks) != marks) {
    listing_ = {};
    read_ = noted_;
  }

  std::erase_if(ids, [&](uint64_t id) { return id == own_slice_ || std::ranges::binary_search(read_, id); });
  read_slices(state_dir_, ids, listing_);
  read_.insert(read_.end(), ids.begin(), ids.end());
  for (const SliceDir& dir : listing_.unfinished) std::erase(read_, dir.id());
  if (!ids.empty()) std::ranges::sort(read_);

  slice_count_ = all.size();
  for (LiveSlice& claim : claims) {
    const auto granted = [&](const LiveSlice& slice) { return slice.record.id == claim.record.id; };
    if (claim.record.id != own_claim && std::ranges::none_of(slices(), granted)) all.push_back(std::move(claim));
  }
}

void Survey::mark_change() const {
  const std::string own = fmt::format("{}{}.", kMarkPrefix, geteuid());
  const std::vector<std::string> earlier = names_in(state_dir_, own);
  const std::string path = fmt::format("{}/{}{:016x}", state_dir_, own, random_id());
  if (!File::try_create(path, 0644)) throw system_error("create", path);
  for (const std::string& name : earlier) unlink(fmt::format("{}/{}", state_dir_, name).c_str());
}

std::span<const LiveSlice> Survey::with_claims_before(const Record& claim) const {
  size_t count = slice_count_;
  while (count < with_claims().size() && seniority(with_claims()[count].record) < seniority(claim)) ++count;
  return with_claims().first(count);
}

void Survey::sweep() const {
  const Time deadline = Clock::now() + kLongestSweep;
  std::vector<uint64_t> noted = noted_;
  const auto sweep = [&](const SliceDir& dir, time_t least_age) {
    struct stat status {};
    if (lstat(dir.path().c_str(), &status) != 0 || (least_age != 0 && time(nullptr) - status.st_mtime < least_age))
      return true;
    if (status.st_uid != geteuid() && geteuid() != 0) return noted.push_back(dir.id()), true;
    if (!dir.running()) remove_slice(dir);
    return Clock::now() < deadline;
  };
  for (size_t i = 0; i < listing_.ended.size() && sweep(listing_.ended[i], 0);) ++i;
  if (noted.size() >= noted_.size() + kLeastNoted) write_note(state_dir_, noted);
  for (size_t i = 0; i < listing_.unfinished.size() && sweep(listing_.unfinished[i], kLongestCreation);) ++i;
}

}  // namespace gpuslice::admission
