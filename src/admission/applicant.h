#pragma once

#include "admission/admission.h"
#include "admission/queue.h"

namespace gpuslice::admission {

/// One command's tries for its slice.
class Applicant {
 public:
  /// `wanted` has a name only if one was given. Otherwise the slice is named after `command`.
  Applicant(const Surroundings& surroundings, const Settings& settings, const Policy& policy, const Request& request,
            const Record& wanted, std::string_view command)
      : surroundings_(surroundings),
        settings_(settings),
        policy_(policy),
        request_(request),
        wanted_(wanted),
        command_(command) {}

  std::optional<Admitted> attempt(const Gauge& gauge);
  /// After it was admitted: looks again, with the slice there, at what is in use.
  void reconsider(const Gauge& gauge);

  /// What the last try lacked, as an error that ends with `advice`.
  [[nodiscard]] Error shortage(std::string_view advice) const;
  void warn_of_memory_in_use() const;
  [[nodiscard]] Lack lack() const { return lack_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  void choose_name(std::span<const LiveSlice> slices, std::span<const Waiter> waiters);
  std::optional<Record> decide(std::span<const LiveSlice> slices, const Record* claimed,
                               std::span<const Waiter> waiters, UnreservedUse& use);

  const Surroundings& surroundings_;
  const Settings& settings_;
  const Policy& policy_;
  const Request& request_;
  const Record wanted_;
  const std::string_view command_;

  int choices_ = 0;
  // From the last decision.
  std::string name_;
  bool name_taken_ = false;
  Lack lack_ = Lack::kNothing;
  std::string figures_;
  std::vector<Bytes> reserved_;
};

}  // namespace gpuslice::admission
