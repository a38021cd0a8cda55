// This process as a member of its slice: the one implementation of guest::Slice.
#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "guest/pacing/device_pacer.h"
#include "guest/per_process.h"
#include "guest/process/level.h"
#include "guest/process/slice_paths.h"
#include "guest/slice.h"
#include "guest/trace.h"

namespace gpuslice::guest {
namespace {

class ProcessSlice final : public Slice {
 public:
  ProcessSlice() {
    if (slice_paths() == nullptr) throw Error("{} was loaded outside a slice; use `gpuslice run`", kPreloadName);
    for (const SliceDir& dir : slice_paths()->dir.lineage()) {
      const File file = File::open(dir.record(), O_RDONLY);
      const Record record = Record::read(file, dir.record());
      if (levels_.empty()) {
        for (const SliceDevice& entry : record.devices()) devices_.push_back(entry.device);
      }
      Level level{Mapping(file, sizeof record, PROT_READ), Ledger::open(dir.ledger())};
      for (size_t i = 0; i < devices_.size(); ++i) {
        const auto index = record.find(devices_[i].uuid);
        if (!index) throw Error("{} lacks a device of the slice inside it", dir.record());
        level.index[i] = *index;
      }
      levels_.push_back(std::move(level));
    }
  }

  [[nodiscard]] std::span<const Device> devices() const noexcept override { return devices_; }

  [[nodiscard]] std::optional<Bytes> limit(size_t device) const noexcept override {
    std::optional<Bytes> tightest;
    for (const Level& level : levels_) {
      if (const auto limit = level.limit(device)) tightest = std::min(*limit, tightest.value_or(*limit));
    }
    return tightest;
  }

  [[nodiscard]] Bytes available(size_t device) const noexcept override {
    return guarded(Bytes{}, [&] {
      Bytes least{UINT64_MAX};
      for (const Level& level : levels_) {
        if (const auto limit = level.limit(device)) {
          least = std::min(least, *limit - level.ledger.used(level.index[device]));
        }
      }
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

  bool charge(size_t device, Bytes size) noexcept override {
    if (inherited_ || (!has_accounts_ && !open_accounts())) return false;
    for (size_t i = 0; i < levels_.size(); ++i) {
      if (!levels_[i].ledger.charge(levels_[i].index[device], size, levels_[i].limit(device))) {
        release_from(std::span(levels_).first(i), device, size);
        for (const Level& level : levels_) level.meter(device).note_refusal();
        trace(TraceEvent::kRefusal, device, "allocation refused", Clock::now(), {}, static_cast<int64_t>(size.count));
        return false;
      }
    }
    ever_charged_[device].store(true, std::memory_order_relaxed);
    trace_memory(device);
    return true;
  }

  void release(size_t device, Bytes size) noexcept override {
    if (inherited_) return;
    release_from(levels_, device, size);
    trace_memory(device);
  }

  [[nodiscard]] bool ever_charged(size_t device) const noexcept override { return ever_charged_[device]; }

  [[nodiscard]] const Record& outermost() const noexcept override { return levels_.back().record(); }

  [[nodiscard]] bool suspended() const noexcept override {
    return std::any_of(levels_.begin(), levels_.end(),
                       [](const Level& level) { return level.record().suspended.get() != 0; });
  }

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
    for (const Level& level : levels_) level.meter(device).add_held(from, to);
  }

  Pacer* pacer(size_t device) noexcept override {
    return guarded<Pacer*>(nullptr, [&] {
      const std::scoped_lock lock(mutex_);
      if (pacers_[device] == nullptr) {
        auto pacer =
            std::make_unique<DevicePacer>(slice_paths()->dir.state_dir(), devices_[device].uuid, levels_, device);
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

  /// What the parent was charged for stays the parent's.
  void after_fork() {
    inherited_ = true;
    for (DevicePacer* pacer : pacers_) {
      if (pacer != nullptr) pacer->abandon();
    }
  }

 private:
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
  TraceRing* const trace_ = gpuslice_trace_1();
  bool inherited_ = false;
  std::mutex mutex_;
  std::atomic<bool> has_accounts_{false};
  std::array<std::atomic<bool>, kMaxDevices> ever_charged_{};
  std::array<std::atomic<DevicePacer*>, kMaxDevices> pacers_{};
};

}  // namespace
}  // namespace gpuslice::guest

gpuslice::guest::Slice* gpuslice_slice_2() noexcept {
  using namespace gpuslice::guest;
  return guarded<Slice*>(nullptr, [] { return &PerProcess<ProcessSlice>::get(); });
}
