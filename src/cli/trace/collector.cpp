// From a slice's ring to a file in Chrome's trace format.
#include "cli/trace/collector.h"

#include <cxxabi.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "base/detach.h"
#include "cli/commands.h"
#include "state/registry.h"
#include "state/trace_ring.h"

namespace gpuslice::cli {
namespace {

constexpr Duration kPoll = 20ms;
constexpr size_t kBatch = 8192;
constexpr std::string_view kOpening = R"({"traceEvents":[{"ph":"M","name":"process_labels","pid":)";

std::string readable(const std::string& name) {
  int failure = 0;
  const std::unique_ptr<char, decltype(&free)> plain(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, &failure) : nullptr, free);
  return plain ? plain.get() : name;
}

std::string in_json(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string microseconds(Duration time) { return fmt::format("{:.3f}", ratio(std::max(time, Duration{}), 1us)); }

/// The file is valid JSON after every write: each replaces the ending, and ends with it again.
class Collector {
 public:
  Collector(const SliceDir& dir, const Record& record, File file, std::string path)
      : dir_(dir),
        record_(record),
        ring_(TraceRing::create(dir.trace())),
        file_(std::move(file)),
        path_(std::move(path)) {
    const std::string opening =
        fmt::format(R"({}{},"args":{{"labels":{}}}}})", kOpening, getpid(), in_json(record.name()));
    if (ftruncate(file_.fd(), 0) != 0 || !append(opening))
      throw flag_error("--trace", path_, system_error("write to", "it").what());
  }

  void run() {
    for (bool last = false; !last;) {
      std::this_thread::sleep_for(kPoll);
      last = !dir_.running();
      for (size_t count = kBatch; count == kBatch;) count = write_batch(last);
    }
    unlink(dir_.trace().c_str());
  }

  [[nodiscard]] int fd() const { return file_.fd(); }

 private:
  /// The count has a fixed width, so the ending always fits where it has been before.
  bool append(const std::string& events) {
    dropped_ = ring_.dropped();
    const std::string text =
        fmt::format("{}\n],\"otherData\":{{\"gpuslice\":{},\"slice\":{},\"dropped_events\":{:20}}}}}\n", events,
                    kTraceFormat, in_json(record_.name()), dropped_);
    for (size_t done = 0; done < text.size();) {
      const ssize_t more = pwrite(file_.fd(), &text[done], text.size() - done, end_ + static_cast<off_t>(done));
      if (more <= 0) return false;
      done += more;
    }
    const off_t size = end_ + static_cast<off_t>(text.size());
    end_ += static_cast<off_t>(events.size());
    return !events.empty() || ftruncate(file_.fd(), size) == 0;
  }

  size_t write_batch(bool last) {
    size_t count = 0;
    std::string events;
    for (std::optional<TraceEvent> event; count < kBatch && (event = ring_.pop(last)); ++count) add(*event, events);
    if (count != 0 || ring_.dropped() != dropped_) {
      if (!append(events)) {
        if (!std::exchange(failed_, true))
          say(system_error("write to", printable(path_)).what() + std::string("; events are being dropped"));
        ring_.drop(count);
        append("");
      }
    }
    ring_.note_written();
    return count;
  }

  void introduce(const TraceEvent& event, std::string& out) {
    const auto label = [&](std::string_view what, const std::string& name) {
      out += fmt::format(
          ",\n"
          R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})",
          what, event.process, event.track, in_json(name));
    };
    if (std::string name; known_.emplace(event.process, 0).second &&
                          std::getline(std::ifstream(fmt::format("/proc/{}/comm", event.process)), name))
      label("process_name", name);
    if (event.track >= TraceEvent::kSwapTrack && known_.emplace(event.process, event.track).second) {
      label("thread_name", event.track == TraceEvent::kSwapTrack
                               ? "waits for swapping"
                               : fmt::format("device {} queue {}", event.device, event.track & 0xffffffU));
    }
  }

  void add(const TraceEvent& event, std::string& out) {
    introduce(event, out);
    std::string& name = names_[event.name];
    if (name.empty())
      name = in_json(event.name != TraceName{} ? readable(std::string(ring_.text(event.name))) : "(unnamed)");
    const std::string time = microseconds(event.start - record_.started);
    if (event.kind == TraceEvent::kMemory) {  // the whole slice's, so it goes on the first process
      out += fmt::format(
          ",\n"
          R"({{"ph":"C","cat":"memory","name":"memory on device {}","pid":{},"ts":{},"args":{{"bytes":{}}}}})",
          event.device, first_process_, time, event.value);
      return;
    }
    constexpr std::array kCategories{"call", "kernel", "kernel", "wait", "swap", "memory", "refusal"};
    std::string details = event.kind == TraceEvent::kCall
                              ? fmt::format(R"("result":{},"own_us":{})", event.value, microseconds(event.own))
                              : fmt::format(R"("device":{})", event.device);
    if (event.kind == TraceEvent::kEstimate) details += R"(,"estimated":true)";
    if (event.kind == TraceEvent::kRefusal)
      details += fmt::format(R"(,"bytes":{})", static_cast<uint64_t>(event.value));
    out += fmt::format(
        ",\n"
        R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}}}})",
        kCategories[event.kind % kCategories.size()], name, event.process, event.track, time,
        microseconds(event.length), details);
  }

  SliceDir dir_;
  Record record_;
  TraceRing ring_;
  File file_;
  std::string path_;
  pid_t first_process_ = getpid();
  /// Where the ending starts.
  off_t end_ = 0;
  uint64_t dropped_ = 0;
  bool failed_ = false;
  std::map<TraceName, std::string> names_;
  std::set<std::pair<uint32_t, uint32_t>> known_;
};

}  // namespace

File open_trace(const std::string& path) {
  File file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  struct stat status {};
  if (!file || fstat(file.fd(), &status) != 0) throw flag_error("--trace", path, system_error("write to", "it").what());
  if (!S_ISREG(status.st_mode))
    throw flag_error("--trace", path, "must be an ordinary file, because its ending is rewritten");
  // The collector of a slice that has just ended has it for a moment longer.
  for (const Time deadline = Clock::now() + 25 * kPoll; !file.lock_byte(0, F_WRLCK) && errno == EAGAIN;) {
    if (Clock::now() > deadline) throw flag_error("--trace", path, "a running slice is writing it; name another file");
    std::this_thread::sleep_for(kPoll / 4);
  }
  std::array<char, kOpening.size()> start{};
  if (status.st_size != 0 && std::string_view(start.data(), file.read(writable_bytes_of(start))) != kOpening)
    throw flag_error("--trace", path,
                     "is not a trace, so it is left alone; name a new file, as in `--trace job.json -- COMMAND`");
  return file;
}

void start_collector(const SliceDir& dir, const Record& record, File file, const std::string& path) {
  Collector collector(dir, record, std::move(file), path);
  if (!detach("gpuslice-trace", {collector.fd()}, [&] { collector.run(); }))
    throw Error("--trace: cannot start a process to write it");
}

}  // namespace gpuslice::cli
