#include "cli/watcher.h"

#include <poll.h>
#include <unistd.h>

#include <climits>
#include <set>
#include <thread>

#include "admission/records.h"
#include "admission/waiting.h"
#include "base/detach.h"
#include "cli/ending.h"
#include "cli/login_limits.h"
#include "cli/report.h"
#include "history/store.h"
#include "state/ledger.h"
#include "state/members.h"
#include "state/mps_server.h"
#include "state/shared_table.h"

namespace gpuslice::cli {
namespace {

constexpr Duration kRecordingPeriod = 1min;
/// Once the command's own process has ended, nothing says when the slice does. The pause grows from the first to the
/// second.
constexpr Duration kShortestPause = 2ms;
constexpr Duration kLongestPause = 500ms;
/// A static launcher may end before its child has loaded the guest and joined.
constexpr Duration kLateMember = 1s;
constexpr Duration kLongestIdlePause = 5s;
constexpr Duration kEvictionLease = 1s;
constexpr Duration kLongestEviction = 30s;
constexpr Duration kReadersPatience = 2s;
constexpr size_t kLongestCommand = 16384;

/// A watcher locks these bytes of the state directory until it has written the end, and the start. Locks on bytes that
/// touch would merge.
off_t end_byte(uint64_t slice) { return static_cast<off_t>(slice >> 4 << 2); }
off_t start_byte(uint64_t slice) { return end_byte(slice) + 2; }

File open_directory(const std::string& path) { return File::try_open_any(path.c_str(), O_RDONLY | O_DIRECTORY); }

std::string quoted(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line.substr(0, kLongestCommand);
}

/// A pipe that is full must not keep the job from being ended.
void tell(std::string_view text) {
  pollfd output{.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&output, 1, 100) == 1) say(text);
}

class Watcher {
 public:
  Watcher(const admission::Admitted& slice, const std::vector<std::string>& command)
      : slice_(slice.dir),
        record_(slice.record),
        ledger_file_(std::make_shared<KeptFile>(slice.dir.ledger())),
        ledger_(Ledger::open(ledger_file_)),
        process_(open_process(getpid())),
        locks_(is_recorded() ? open_directory(slice.dir.state_dir()) : File()),
        directory_(history::directory()),
        job_{.id = record_.id,
             .name = record_.name(),
             .program = std::string(base_name(command.front()).substr(0, NAME_MAX)),
             .command = quoted(command),
             .state_dir = slice.dir.state_dir(),
             .started = history::today(),
             .queued = record_.started - record_.arrival()} {
    for (const off_t byte : {end_byte(record_.id), start_byte(record_.id)}) (void)locks_.lock_byte(byte, F_RDLCK);
    if (record_.concurrent == 0) return;
    job_.mps_server = Bytes{};
    for (const MpsServer& server : list_mps_servers(job_.state_dir)) {
      if (server.user == geteuid() && record_.find(server.device)) job_.mps_server = server.memory;
    }
  }

  /// A slice inside another counts in that one's history.
  [[nodiscard]] bool is_recorded() const { return slice_.dir.record() == slice_.dir.membership_file(); }
  [[nodiscard]] bool has_limits() const {
    return record_.time_limit != Duration{} || record_.idle_timeout != Duration{};
  }
  [[nodiscard]] std::vector<int> descriptors() const {
    return {slice_.record.fd(), slice_.membership.fd(), ledger_file_->trail().kept, process_.fd(), locks_.fd()};
  }

  void run() {
    if (!has_limits() || is_login()) drop_stderr();
    (void)!chdir("/");
    // The disk may be slow, or a reader may hold the database, and neither must put off a limit.
    std::thread recorder([this] { record_while_running(); });
    for (Duration pause = kShortestPause; slice_.running();) {
      const Duration until_due = enforce_limits();
      pollfd ended{.fd = process_.fd(), .events = POLLIN};
      if (poll(&ended, 1, static_cast<int>(std::min(until_due, process_ ? kForever : pause) / 1ms) + 1) > 0)
        process_ = {};
      if (!process_) pause = std::min(pause * 3 / 2, kLongestPause);
    }
    drop_stderr();
    ended_at_ = history::today();
    ended_ = 1;
    futex_wake(&ended_);
    admission::wake_first_waiters(job_.state_dir);
    recorder.join();
    (void)locks_.lock_byte(end_byte(record_.id), F_UNLCK);
    std::this_thread::sleep_for(kLateMember);
    admission::wake_first_waiters(job_.state_dir);  // what ended the job may have been ending those too
    if (!slice_.running()) admission::remove_slice(slice_.dir);
  }

 private:
  [[nodiscard]] bool is_login() const { return record_.kind == SliceKind::kLogin; }

  /// Returns how soon it must be called again.
  Duration enforce_limits() {
    if (is_login()) return login_limits_.enforce();
    const Time now = Clock::now();
    Duration due = kForever;
    if (record_.time_limit != Duration{}) {
      due = record_.started + record_.time_limit - now;
      if (due <= Duration{})
        return end(Ending::kTime, fmt::format("has reached its time limit of {}", to_string(record_.time_limit)));
    }
    if (record_.idle_timeout == Duration{}) return due;
    // Work that cannot be paced is not seen either.
    if (on_device().count == 0 || ledger_.any_unpaced()) in_use_at_ = now;
    if (now - std::max(in_use_at_, ledger_.active_at().load()) >= record_.idle_timeout) {
      const std::string cause = fmt::format("has held {} and launched nothing for its idle timeout of {}",
                                            to_string(on_device()), to_string(record_.idle_timeout));
      if (!swappable_) return end(Ending::kIdle, cause);
      tell(fmt::format("slice {} {}; moving its memory to the host until it is used again", job_.name, cause));
      evict();
      in_use_at_ = Clock::now();
    }
    return std::min({due, record_.idle_timeout / 10, kLongestIdlePause});
  }

  /// Of a swappable slice, only what can move.
  [[nodiscard]] Bytes on_device() const {
    Bytes held;
    for (size_t i = 0; i < record_.device_count; ++i) {
      const SwapUse swap = ledger_.swap_use(i);
      held += swappable_ ? swap.movable - swap.swapped : ledger_.used(i);
    }
    return held;
  }

  Duration end(Ending why, const std::string& cause) {
    tell(fmt::format("slice {} {}; ending it", job_.name, cause));
    return slice_.end(why, kUsualGrace) ? Duration{} : (drop_stderr(), kUsualGrace);
  }

  void evict() {
    const Time began = Clock::now();
    const auto table = std::make_unique<SharedTable<ResidencyEntry>>(swap_path(job_.state_dir), Role::kObserver);
    while (on_device().count != 0 && ledger_.active_at().load() < began && Clock::now() - began < kLongestEviction) {
      admission::set_evicted(slice_.record, Clock::now() + kEvictionLease);
      table->wake_waiters();
      std::this_thread::sleep_for(kEvictionLease / 50);
    }
    admission::set_evicted(slice_.record, {});
    table->wake_waiters();
  }

  void record_while_running() {
    if (!is_recorded()) return;
    job_.boot = history::this_boot();
    for (bool last = false; !last; futex_wait(&ended_, 0, kRecordingPeriod)) {
      last = ended_ != 0;
      try {
        // Most logins never use a GPU.
        if (!is_login() || ledger_.peak().count != 0)
          history::write(directory_, job_as_it_is(last), !std::exchange(has_command_, true));
      } catch (const std::exception&) {
        has_command_ = false;  // a full disk costs only the history
      }
      (void)locks_.lock_byte(start_byte(record_.id), F_UNLCK);
    }
  }

  [[nodiscard]] history::Job job_as_it_is(bool ended) const {
    constexpr std::array kReasons{"ended", "stopped", "time", "idle"};
    Record record = record_;
    (void)slice_.record.read(writable_bytes_of(record));
    history::Job job = job_;
    job.seen = ended ? ended_at_ : history::today();
    if (ended) job.reason = kReasons.at(static_cast<size_t>(record.ending.get()) % kReasons.size());
    job.peak = ledger_.peak();
    for (size_t i = 0; i < record_.device_count; ++i) {
      job.devices += (i != 0 ? " " : "") + record_.devices()[i].device.id();
      job.device_time += ledger_.meter(i).used();
      job.refusals += ledger_.meter(i).refusals();
      job.limit += record.device_array[i].limit.get();
    }
    return job;
  }

  const OpenSlice slice_;
  const Record record_;
  const bool swappable_ = Record::read(slice_.membership, slice_.dir.membership_file()).swappable != 0;
  const std::shared_ptr<const KeptFile> ledger_file_;
  const Ledger ledger_;
  LoginLimits login_limits_{slice_, record_, ledger_};
  /// The command's own, until it ends.
  File process_;
  const File locks_;
  const std::string directory_;
  history::Job job_;
  bool has_command_ = false;
  Time in_use_at_ = Clock::now();
  history::Date ended_at_;
  /// The recorder sleeps on this.
  std::atomic<uint32_t> ended_{0};
};

}  // namespace

void start_watcher(const admission::Admitted& slice, const std::vector<std::string>& command) {
  Watcher watcher(slice, command);
  if (!watcher.is_recorded() && !watcher.has_limits()) return;
  if (!detach("gpuslice-watch", watcher.descriptors(), [&] { watcher.run(); }) && watcher.has_limits())
    throw Error("cannot start a process to enforce the slice's time limits");
}

void await_watchers(const std::string& state_dir) {
  const File directory = open_directory(state_dir);
  std::set<off_t> running;
  for (const LiveSlice& slice : list_slices(state_dir).slices) running.insert(end_byte(slice.record.id));
  const Time deadline = Clock::now() + kReadersPatience;
  for (const off_t byte : directory.locked_bytes(0, INT64_MAX)) {
    while (!running.contains(byte) && directory.any_locked(byte, byte + 1) && Clock::now() < deadline)
      std::this_thread::sleep_for(2ms);
  }
}

}  // namespace gpuslice::cli
