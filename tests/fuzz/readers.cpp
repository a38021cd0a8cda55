// Gives libFuzzer every reader that this project wrote. An input's first byte chooses one. Each may only throw an
// Error.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "admission/queue.h"
#include "base/error.h"
#include "base/text.h"
#include "node/options.h"
#include "sched/scheduler.h"
#include "state/environment.h"
#include "state/ledger.h"
#include "state/shared_table.h"
#include "state/trace_ring.h"

namespace gpuslice {
namespace {

const std::string& scratch() {
  static const std::string path = fmt::format("{}/{}", getenv("FUZZ_DIR"), getpid());
  return path;
}

/// Most random files fail at their first byte. So an input is a list of changes to a sound one: an offset of three
/// bytes, and eight bytes to put there. One that is cut short truncates the file.
File damaged(std::string_view changes) {
  File file = File::open(scratch(), O_RDWR);
  const off_t size = lseek(file.fd(), 0, SEEK_END);
  for (; changes.size() >= 3; changes.remove_prefix(std::min<size_t>(changes.size(), 11))) {
    uint32_t offset = 0;
    std::memcpy(&offset, changes.data(), 3);
    const std::string_view bytes = changes.substr(3, 8);
    const off_t at = off_t{offset} * 4 % size;
    if (bytes.empty() ? ftruncate(file.fd(), at) != 0 : !file.write(std::as_bytes(std::span(bytes)), at)) std::abort();
  }
  return file;
}

void record(std::string_view input) {
  const Record sound{.device_count = 2, .name_bytes = {"a"}};
  File::create(scratch(), bytes_of(sound), sizeof sound);
  const Record read = Record::read(damaged(input), scratch());
  for (size_t i = 0; i < read.devices().size(); ++i)
    printable(read.name() + read.devices()[i].device.name() + to_string(read.cap_on(i)) +
              to_string(read.minimum_on(i)));
}

void ledger(std::string_view input) {
  Ledger::create(scratch());
  Ledger member = Ledger::open(scratch());
  member.open_account();
  damaged(input);
  const Ledger read = Ledger::snapshot(scratch());
  to_string(read.used(0) + read.swap_use(0).swapped);
  (void)read.meter(0).recent_use(Clock::now(), kLongAgo);
}

/// Writers sum their own rows, so any row can come with the right checksum.
template <class Row>
void table(std::string_view input) {
  const auto writer = std::make_unique<SharedTable<Row>>(scratch());
  const auto reader = std::make_unique<SharedTable<Row>>(scratch());
  Row row{};
  const std::string_view own = input.substr(0, sizeof row);
  std::memcpy(static_cast<void*>(&row), own.data(), own.size());
  writer->write(row, false);
  damaged(input.substr(own.size()));
  [[maybe_unused]] const std::span<const Row> rows = reader->read();
  if constexpr (std::is_same_v<Row, SchedEntry>) {
    std::atomic<double> virtual_time{0};
    sched::Scheduler(1, virtual_time).decide(Clock::now(), rows, {.wants = true});
  }
}

void trace_ring(std::string_view input) {
  TraceRing::create(scratch()).push({.name = TraceName{1}});
  damaged(input);
  TraceRing ring = *TraceRing::open(scratch());
  for (int i = 0; i < 4; ++i) {
    if (const auto event = ring.pop(true)) printable(ring.text(event->name));
  }
}

void waiter(std::string_view input) {
  using namespace admission;
  const struct {
    WaiterHead head{.candidate_count = 2};
    std::array<Candidate, 2> candidates;
  } sound{};
  const File file = File::create(scratch(), bytes_of(sound), sizeof sound);
  if (!file.lock_byte(0, F_WRLCK)) std::abort();
  damaged(input);
  const std::optional<Waiter> read = Waiter::read(scratch());
  UnreservedUse use([](const Device&) { return Bytes{}; });
  foresee(std::vector(read ? 2 : 0, read.value_or(Waiter())), {}, use,
          [](const Waiter& each, Room& room, const Outcome& outcome) {
            return !outcome.chosen.empty() || !room.describe(each.request(), outcome).empty();
          });
}

void quantities(std::string_view text) {
  const std::array<std::function<void()>, 8> readers{[&] { to_string(parse_duration(text)); },
                                                     [&] { resolve(parse_memory(text), {UINT64_MAX}); },
                                                     [&] { parse_percent(text); },
                                                     [&] { parse_minimum(text); },
                                                     [&] { parse_scaling(text); },
                                                     [&] { parse_count(text, kMaxWeight); },
                                                     [&] { parse_priority(text); },
                                                     [&] { parse_name(text); }};
  readers.at(take_item(text, " ").size() % readers.size())();
}

void selectors(std::string_view text) {
  const std::array<Device, 2> devices{{{.apis = kCuda}, {.uuid = Uuid::from_description("b"), .apis = kHsa}}};
  for (const size_t index : visible_to(kCuda, devices, std::string(text).c_str())) (void)devices.at(index);
  (void)devices.at(select_device(devices, text));
}

void environment(std::string_view text) {
  std::vector<std::string> entries;
  while (!text.empty()) entries.emplace_back(take_item(text, "\n"));
  std::vector<char*> pointers(entries.size() + 1);
  std::ranges::transform(entries, pointers.begin(), [](std::string& entry) { return entry.data(); });
  const Confinement confinement{"/s/slice.1", "/c/guests.1", "", 3};
  std::vector<char*> room(confined_size(pointers.data(), confinement));
  reveal_devices(confine(pointers.data(), confinement, room));
}

void settings(std::string_view text) {
  if (!File::try_create(scratch(), 0600).write(std::as_bytes(std::span(text)))) std::abort();
  std::array<std::string, 4> words{"gpuslice-node", "device-plugin", "--config-file", scratch()};
  std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data()};
  node::read_options(arguments.size(), arguments.data());
}

void policy(std::string_view text) {
  if (!File::try_create(scratch(), 0600).write(std::as_bytes(std::span(text)))) std::abort();
  const admission::Policy read(scratch(), 1, {});
  (void)read.default_limit({}, 1);
  (void)read.bounded(admission::Rule::kMaxTime, "", {});
}

constexpr std::array kReaders{
    record, ledger, table<SchedEntry>, table<ResidencyEntry>, trace_ring, quantities, selectors, environment, settings,
    waiter, policy};

}  // namespace
}  // namespace gpuslice

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpuslice;
  if (size == 0) return 0;
  unlink(scratch().c_str());
  try {
    kReaders.at(data[0] % kReaders.size())({reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
