#include "state/trace_ring.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "state/record.h"

namespace gpuslice {
namespace {

constexpr FormatTag kTag{{"gpuslice-tr"}, 1};
constexpr size_t kLongestName = 16384;
constexpr size_t kProbes = 64;

struct Author {
  uint32_t process = 0;
  uint32_t thread = 0;
};

/// Asking the kernel at each event would cost more than the rest of it.
Author author() {
  static constinit thread_local Author known;
  static constinit std::atomic<bool> watching{false};
  if (known.process != 0) return known;
  if (!watching.exchange(true)) pthread_atfork(nullptr, nullptr, [] { known = {}; });
  return known = {static_cast<uint32_t>(getpid()), static_cast<uint32_t>(syscall(SYS_gettid))};
}

}  // namespace

struct TraceRing::Layout {
  struct alignas(64) Slot {
    /// The event's number plus one, once it is whole.
    std::atomic<uint64_t> number;
    TraceEvent event;
  };

  FormatTag tag;
  alignas(64) std::atomic<uint64_t> pushed;
  alignas(64) std::atomic<uint64_t> popped;
  std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> dropped;
  std::atomic<uint64_t> text_used;
  std::array<Slot, kSlots> slots;
  /// A hash table of offsets into `texts`, where each ends with a zero.
  std::array<std::atomic<TraceName>, 65536> names;
  std::array<char, 6 * kMiB> texts;
};

TraceRing::TraceRing(const File& file)
    : mapping_(file, sizeof(Layout), PROT_READ | PROT_WRITE), layout_(mapping_.as<Layout>()) {}

TraceRing TraceRing::create(const std::string& path) {
  File::create(path, bytes_of(kTag), sizeof(Layout));
  return TraceRing(File::open(path, O_RDWR));
}

std::optional<TraceRing> TraceRing::open(const std::string& path) {
  const File file = File::try_open(path.c_str(), O_RDWR);
  if (!file) return std::nullopt;
  if (std::byte last{}; file.read(writable_bytes_of(last), sizeof(Layout) - 1) != 1) throw Error("{} is damaged", path);
  TraceRing ring(file);
  ring.layout_->tag.require(kTag, path);
  return ring;
}

TraceName TraceRing::name(std::string_view text) noexcept {
  text = text.substr(0, kLongestName);
  const uint64_t hash = stable_hash(text);
  TraceName ours{};
  for (size_t probe = 0; probe < kProbes; ++probe) {
    std::atomic<TraceName>& entry = layout_->names[(hash + probe) % layout_->names.size()];
    TraceName there = entry.load(std::memory_order_acquire);
    if (there == TraceName{}) {
      if (ours == TraceName{}) {
        const uint64_t offset = layout_->text_used.fetch_add(text.size() + 1) + 1;
        if (offset + text.size() >= layout_->texts.size()) break;
        text.copy(&layout_->texts[offset], text.size());
        ours = static_cast<TraceName>(offset);
      }
      if (entry.compare_exchange_strong(there, ours)) return ours;
    }
    if (this->text(there) == text) return there;
  }
  return {};
}

std::string_view TraceRing::text(TraceName name) const {
  const size_t offset = std::min<size_t>(static_cast<size_t>(name), layout_->texts.size() - 1);
  const char* start = &layout_->texts[offset];
  return {start, strnlen(start, layout_->texts.size() - offset)};
}

void TraceRing::push(TraceEvent event) noexcept {
  const Author self = author();
  event.process = self.process;
  if (event.track == 0) event.track = self.thread;
  uint64_t number = layout_->pushed;
  do {
    if (number >= layout_->popped + kSlots) return drop(1);
  } while (!layout_->pushed.compare_exchange_weak(number, number + 1));
  Layout::Slot& slot = layout_->slots[number % kSlots];
  slot.event = event;
  slot.number.store(number + 1, std::memory_order_release);
}

std::optional<TraceEvent> TraceRing::pop(bool last) {
  const uint64_t pushed = layout_->pushed;
  // Only in a damaged file are the counts further apart than the ring is long.
  const uint64_t oldest = pushed - std::min<uint64_t>(pushed, kSlots);
  for (uint64_t number = std::max(layout_->popped.load(), oldest); number < pushed; layout_->popped = ++number) {
    const Layout::Slot& slot = layout_->slots[number % kSlots];
    if (slot.number.load(std::memory_order_acquire) == number + 1) {
      const TraceEvent event = slot.event;
      stuck_since_.reset();
      layout_->popped = number + 1;
      return event;
    }
    if (!stuck_since_) stuck_since_ = Clock::now();
    if (!last && Clock::now() - *stuck_since_ < 1s) break;
    stuck_since_.reset();
    drop(1);
  }
  return std::nullopt;
}

void TraceRing::drop(uint64_t count) noexcept { layout_->dropped += count; }

uint64_t TraceRing::dropped() const { return layout_->dropped; }

void TraceRing::note_written() { layout_->written = layout_->popped.load(); }

void TraceRing::await_collector(Duration patience) const noexcept {
  const uint64_t pushed = layout_->pushed;
  for (const Time deadline = Clock::now() + patience; layout_->written < pushed && Clock::now() < deadline;)
    std::this_thread::sleep_for(1ms);
}

}  // namespace gpuslice
