// This process as a member of its slice: the one implementation of guest::Slice.
#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "guest/pacing/device_pacer.h"
#include "guest/per_process.h"
#include "guest/process/level.h"
#include "guest/process/signals.h"
#include "guest/process/slice_paths.h"
#include "guest/process/unreserved.h"
#include "guest/slice.h"
#include "guest/trace.h"

namespace gpuslice::guest {
namespace {

/// A request this soon after a refused one is the driver's second try, even on a loaded machine. Each call that we hook
/// starts afresh.
constexpr Duration kRepeatedRequest = 250ms;
/// How long a suspended slice may run after a signal, to save its work and end.
constexpr Duration kReprieve = 5s;

class ProcessSlice final : public Slice {
 public:
  ProcessSlice() {
    if (slice_paths() == nullptr) throw Error("{} was loaded outside a slice; use `gpuslice run`", kPreloadName);
    for (const SliceFiles::OfLevel& files : slice_paths()->files.levels()) {
      const File file = files.record->try_open(O_RDONLY);
      if (!file) {
        throw Error(
            "{}, so the slice's limits cannot be enforced; restart the slice, or give its sandbox the state directory",
            system_error("open", files.record->path()).what());
      }
      const Record record = Record::read(file, files.record->path());
      if (levels_.empty()) {
        for (const SliceDevice& entry : record.devices()) devices_.push_back(entry.device);
      }
      Level level{Mapping(file, sizeof record, PROT_READ), Ledger::open(files.ledger)};
      for (size_t i = 0; i < devices_.size(); ++i) {
        const auto index = record.find(devices_[i].uuid);
        if (!index) throw Error("{} lacks a device of the slice inside it", files.record->path());
        level.index[i] = *index;
      }
      levels_.push_back(std::move(level));
    }
    unreserved_.emplace(slice_paths()->dir, levels_.back(), devices_);
  }

  [[nodiscard]] std::span<const Device> devices() const noexcept override { return devices_; }

  [[nodiscard]] std::optional<Bytes> limit(size_t device) const noexcept override {
    std::optional<Bytes> tightest;
    for (const Level& level : levels_) {
      if (const auto limit = bound(level, device)) tightest = std::min(*limit, tightest.value_or(*limit));
    }
    return tightest;
  }

  [[nodiscard]] Bytes available(size_t device) const noexcept override {
    return guarded(Bytes{}, [&] {
      Bytes least{UINT64_MAX};
      for (const Level& level : levels_) least = std::min(least, room(level, device));
      return least;
    });
  }

  size_t processes(size_t device, std::span<ProcessUse> into) const noexcept override {
    return guarded(size_t{0}, [&] {
      const std::vector<ProcessUse> all = levels_.front().ledger.processes(device);
      std::copy_n(all.begin(), std::min(all.size(), into.size()), into.begin());
      return all.size();
    });
  }

  [[nodiscard]] double recent_use(size_t device) const noexcept override {
    return levels_.front().meter(device).recent_use(Clock::now(), levels_.front().record().started);
  }

  bool charge(size_t device, Bytes size) noexcept override {
    if (inherited_ || (!has_accounts_ && !open_accounts())) return false;
    for (size_t i = 0; i < levels_.size(); ++i) {
      Level& level = levels_[i];
      const bool fits = shares_unreserved(level, device)
                            ? guarded(false, [&] { return unreserved_->charge(device, size); })
                            : level.ledger.charge(level.index[device], size, level.limit(device));
      if (!fits) {
        release_from(std::span(levels_).first(i), device, size);
        return false;
      }
    }
    levels_.back().ledger.note_peak(outermost().devices().size());
    ever_charged_[device].store(true, std::memory_order_relaxed);
    trace_memory(device);
    return true;
  }

  void release(size_t device, Bytes size) noexcept override {
    if (inherited_) return;
    release_from(levels_, device, size);
    trace_memory(device);
  }

  void note_refusal(size_t device, Bytes size) noexcept override {
    Allocation& call = *gpuslice_allocation_3();
    const Time now = Clock::now();
    if (now - call.refused_at < kRepeatedRequest || !limit(device)) return;
    call.refused_at = now;
    for (const Level& level : levels_) level.meter(device).note_refusal();
    trace(TraceEvent::kRefusal, device, "allocation refused", now, {}, static_cast<int64_t>(size.count));
    if (quiet() || told_of_limit_.exchange(true)) return;
    guarded(false, [&] { return say(describe_refusal(device, size, call.makes_context)), true; });
  }

  bool hold(const SharedBlock& block) noexcept override {
    if (inherited_ || (!has_accounts_ && !open_accounts())) return false;
    for (size_t i = 0; i < levels_.size(); ++i) {
      if (levels_[i].ledger.hold(levels_[i].in_ledger(block), levels_[i].limit(block.device))) continue;
      for (Level& level : std::span(levels_).first(i)) level.ledger.let_go(level.in_ledger(block));
      note_refusal(block.device, block.size);
      return false;
    }
    return true;
  }

  void let_go(const SharedBlock& block) noexcept override {
    if (inherited_) return;
    for (Level& level : levels_) level.ledger.let_go(level.in_ledger(block));
  }

  [[nodiscard]] bool ever_charged(size_t device) const noexcept override { return ever_charged_[device]; }

  [[nodiscard]] const Record& outermost() const noexcept override { return levels_.back().record(); }

  [[nodiscard]] uint32_t sm_share() const noexcept override {
    uint32_t least = 0;
    for (const Level& level : levels_) least = tighter_share(least, level.record().sm_share);
    return least;
  }

  [[nodiscard]] bool suspended() const noexcept override {
    const auto is_suspended = [](const Level& level) {
      return level.record().suspended.get() != 0 || level.record().evicted_until.get() > Clock::now();
    };
    return std::ranges::any_of(levels_, is_suspended) && Clock::now() - last_signal() > kReprieve;
  }

  [[nodiscard]] Time signalled_at() const noexcept override { return last_signal(); }

  void report(size_t device, const SwapUse& use) noexcept override {
    if (inherited_ || !has_accounts_) return;
    for (Level& level : levels_) level.ledger.report(level.index[device], use);
  }

  void note_moving(size_t device, Duration time, bool inward) noexcept override {
    trace(TraceEvent::kSwap, device, inward ? "swap in" : "swap out", Clock::now() - time, time);
    for (const Level& level : levels_) level.meter(device).add_moving(time);
  }

  void note_held(size_t device, Time from, Time to) noexcept override {
    trace(TraceEvent::kWait, device, "swap", from, to - from);
    for (const Level& level : levels_) level.note_held(device, from, to);
  }

  [[nodiscard]] int open_table(const char* path) const noexcept override {
    return guarded(-1, [&] { return slice_paths()->files.open_table(path).release(); });
  }

  Pacer* pacer(size_t device) noexcept override {
    return guarded<Pacer*>(nullptr, [&] {
      const std::scoped_lock lock(mutex_);
      if (pacers_[device] == nullptr) {
        auto pacer = std::make_unique<DevicePacer>(*slice_paths(), devices_[device], levels_, device);
        pacer->start();
        pacers_[device] = pacer.release();
        // Registered after the driver's own handlers, so it runs before them.
        if (std::atexit(stop_pacers) != 0) throw Error("cannot register an exit handler");
      }
      return pacers_[device].load();
    });
  }

  [[nodiscard]] Fraction cap(size_t device) const noexcept override {
    Fraction tightest;
    for (const Level& level : levels_) tightest = std::min(tightest, level.cap(device));
    return tightest;
  }

  [[nodiscard]] uint32_t first_pair(size_t device) const noexcept override {
    return outermost().first_pairs[levels_.back().index[device]].get();
  }

  [[nodiscard]] bool needs_pacing() const noexcept override {
    return std::any_of(levels_.begin(), levels_.end(), [](const Level& level) {
      const Record& record = level.record();
      for (size_t device = 0; device < record.devices().size(); ++device) {
        if (!record.cap_on(device).whole() || record.minimum_on(device).millionths != 0) return true;
      }
      return record.weight.get() != kDefaultWeight || record.priority.get() != Priority::kNormal;
    });
  }

  bool allow_unpaced() noexcept override {
    return guarded(false, [&] {
      const std::scoped_lock lock(mutex_);
      if (outermost().concurrent != 0) throw Error("{}", kOnlyCuda);
      if (needs_pacing()) return false;
      for (Level& level : std::span(levels_).first(unpaced_ ? 0 : levels_.size())) level.ledger.note_unpaced();
      return unpaced_ = true;
    });
  }

  /// What the parent was charged for stays the parent's.
  void after_fork() {
    inherited_ = true;
    for (DevicePacer* pacer : pacers_) {
      if (pacer != nullptr) pacer->abandon();
    }
  }

 private:
  [[nodiscard]] bool shares_unreserved(const Level& level, size_t device) const {
    return &level == &levels_.back() && level.record().reservation(level.index[device]).count == 0;
  }

  [[nodiscard]] std::optional<Bytes> bound(const Level& level, size_t device) const noexcept {
    if (!shares_unreserved(level, device)) return level.limit(device);
    return guarded<std::optional<Bytes>>(Bytes{}, [&] { return unreserved_->size(device); });
  }

  [[nodiscard]] Bytes room(const Level& level, size_t device) const {
    if (shares_unreserved(level, device)) return unreserved_->room(device);
    return level.limit(device).value_or(Bytes{UINT64_MAX}) - level.ledger.used(level.index[device]);
  }

  [[nodiscard]] std::string describe_refusal(size_t device, Bytes size, bool for_context) const {
    const Level& level = *std::ranges::min_element(levels_, {}, [&](const Level& each) { return room(each, device); });
    const std::string name = level.record().name();
    const std::string most = to_string(bound(level, device).value_or(Bytes{}));
    const std::string used = to_string(level.ledger.used(level.index[device]));
    return fmt::format(
        "slice {} is out of memory: {}, with {} (GPUSLICE_QUIET=1 hides this)", name,
        for_context ? "a context alone needs more than it has left" : to_string(size) + " more was refused",
        shares_unreserved(level, device)
            ? fmt::format("{} in use on device {}, where {}", used, device, unreserved_->tightest_bound(device))
            : fmt::format("{} of its {} in use on device {}; `gpuslice set {} --memory` raises the limit", used, most,
                          device, name));
  }

  void trace(TraceEvent::Kind kind, size_t device, std::string_view name, Time start, Duration length,
             int64_t value = 0) const {
    if (trace_ == nullptr) return;
    trace_->push({kind,
                  static_cast<uint8_t>(device),
                  trace_->name(name),
                  start,
                  length,
                  value,
                  {},
                  kind == TraceEvent::kWait ? TraceEvent::kSwapTrack : 0});
  }

  void trace_memory(size_t device) const {
    if (trace_ == nullptr) return;
    const Bytes used = guarded(Bytes{}, [&] { return levels_.front().ledger.used(device); });
    trace(TraceEvent::kMemory, device, "memory", Clock::now(), {}, static_cast<int64_t>(used.count));
  }

  static void stop_pacers() {
    ProcessSlice* self = PerProcess<ProcessSlice>::peek();
    if (self == nullptr) return;
    for (DevicePacer* pacer : self->pacers_) {
      if (pacer != nullptr) pacer->stop();
    }
  }

  static void release_from(std::span<Level> levels, size_t device, Bytes size) {
    for (Level& level : levels) level.ledger.release(level.index[device], size);
  }

  bool open_accounts() noexcept {
    return guarded(false, [&] {
      const std::scoped_lock lock(mutex_);
      if (!has_accounts_) {
        for (Level& level : levels_) level.ledger.open_account();
      }
      return has_accounts_ = true;
    });
  }

  std::vector<Device> devices_;
  /// Innermost first.
  std::vector<Level> levels_;
  mutable std::optional<Unreserved> unreserved_;
  TraceRing* const trace_ = gpuslice_trace_1();
  bool inherited_ = false;
  std::mutex mutex_;
  bool unpaced_ = false;
  std::atomic<bool> has_accounts_{false};
  std::atomic<bool> told_of_limit_{false};
  std::array<std::atomic<bool>, kMaxDevices> ever_charged_{};
  std::array<std::atomic<DevicePacer*>, kMaxDevices> pacers_{};
};

}  // namespace
}  // namespace gpuslice::guest

gpuslice::guest::Slice* gpuslice_slice_3() noexcept {
  using namespace gpuslice::guest;
  return guarded<Slice*>(nullptr, [] { return &PerProcess<ProcessSlice>::get(); });
}

gpuslice::guest::Allocation* gpuslice_allocation_3() noexcept {
  static constinit thread_local gpuslice::guest::Allocation allocation;
  return &allocation;
}
