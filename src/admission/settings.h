#pragma once

#include <optional>

#include "admission/flags.h"
#include "state/registry.h"

namespace gpuslice::admission {

/// The settings that `run` or `set` was given, parsed.
struct Settings {
  explicit Settings(const SettingFlags& given);

  /// Throws if a slice with this cap and minimum would, with these settings, have a minimum above its cap.
  void require_minimum_within_cap(Fraction old_cap, Fraction old_minimum) const;
  /// Throws unless these only narrow `outer`.
  void require_within(const LiveSlice& outer) const;
  /// Throws unless a concurrent slice can have these.
  void require_unpaced() const;
  /// Why the device cannot keep the cap, the minimum, the weight or the priority.
  [[nodiscard]] std::optional<Error> refusal_by(const Device& device) const;
  /// The limit on a device; zero for none. Throws if the device could never give it.
  [[nodiscard]] Bytes limit_on(const Device& device, size_t index, bool inside_slice) const;
  /// `--memory none`
  [[nodiscard]] bool lifts_limit() const { return memory == MemoryRequest(Bytes{}); }
  /// Stores the cap, the minimum, the weight and the priority, where they were given.
  void apply_compute(Record& record) const;

  SettingFlags flags;
  std::optional<MemoryRequest> memory;
  std::optional<Fraction> cap;
  std::optional<Fraction> minimum;
  std::optional<uint32_t> weight;
  std::optional<Priority> priority;
};

}  // namespace gpuslice::admission
