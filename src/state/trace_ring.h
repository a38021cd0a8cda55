// A slice's `trace` file: a bounded queue of events from all of its processes to one collector.
// Nothing in it is locked, so a process may be killed or forked at any point.
#pragma once

#include <optional>
#include <string_view>

#include "base/posix.h"

namespace gpuslice {

/// Stands for a text in the ring's table. Zero is what a full table gives.
enum class TraceName : uint32_t {};

struct TraceEvent {
  enum Kind : uint8_t {
    kCall,  ///< `value` is its result, and `own` the time that gpuslice added
    kKernel,
    kEstimate,  ///< a kernel that was not timed itself
    kWait,      ///< named for its reason
    kSwap,
    kMemory,   ///< `value` bytes are now in use
    kRefusal,  ///< of `value` bytes
  };
  /// Tracks that are no thread: waits for swapping, and then each queue of a process.
  static constexpr uint32_t kSwapTrack = 1U << 30U;

  Kind kind = kCall;
  uint8_t device = 0;
  TraceName name{};
  Time start;
  Duration length{};
  int64_t value = 0;
  Duration own{};
  /// Zero for the calling thread.
  uint32_t track = 0;
  uint32_t process = 0;
};

class TraceRing {
 public:
  static constexpr size_t kSlots = size_t{1} << 17U;

  static TraceRing create(const std::string& path);
  /// Nothing if there is no such file.
  static std::optional<TraceRing> open(const std::string& path);

  TraceName name(std::string_view text) noexcept;
  /// Never waits: if the ring is full, the event is counted as dropped.
  void push(TraceEvent event) noexcept;
  void drop(uint64_t count) noexcept;
  /// Waits, up to `patience`, until the collector has written what has been pushed.
  void await_collector(Duration patience) const noexcept;

  // The collector's.
  /// An event whose writer has not finished it for a second, or at all if `last`, is dropped.
  std::optional<TraceEvent> pop(bool last);
  void note_written();
  [[nodiscard]] std::string_view text(TraceName name) const;
  [[nodiscard]] uint64_t dropped() const;

 private:
  struct Layout;

  explicit TraceRing(const File& file);

  Mapping mapping_;
  Layout* layout_;
  std::optional<Time> stuck_since_;
};

}  // namespace gpuslice
