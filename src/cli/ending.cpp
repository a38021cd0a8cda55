#include "cli/ending.h"

#include <csignal>
#include <thread>

#include "admission/admission.h"
#include "state/members.h"

namespace gpuslice::cli {
namespace {

constexpr Duration kPoll = 20ms;
/// A killed process keeps its locks until the driver has freed its memory.
constexpr Duration kLongestExit = 30s;
constexpr Duration kPatienceForUnseen = 2s;

}  // namespace

OpenSlice::OpenSlice(const SliceDir& its_dir)
    : dir(its_dir), record(File::open(dir.record(), O_RDWR)), membership(File::open(dir.membership_file(), O_RDONLY)) {}

bool OpenSlice::running() const {
  return dir.record() == dir.membership_file() ? membership.any_locked(0, INT64_MAX) : dir.running();
}

bool OpenSlice::end(Ending why, Duration grace) const {
  admission::set_ending(record, why);
  const FileId id = FileId::of(membership.fd());
  const size_t asked = signal_members(dir, id, SIGTERM);
  for (const Time deadline = Clock::now() + grace; asked != 0 && running() && Clock::now() < deadline;)
    std::this_thread::sleep_for(kPoll);
  const Time began = Clock::now();
  for (Time killed_at = began; running(); std::this_thread::sleep_for(kPoll)) {
    if (signal_members(dir, id, SIGKILL) != 0) killed_at = Clock::now();
    if (Clock::now() > std::min(killed_at + kPatienceForUnseen, began + kLongestExit)) return !running();
  }
  return true;
}

}  // namespace gpuslice::cli
