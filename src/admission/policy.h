// What an administrator allows each user. docs/shared-machine.md describes the file.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <span>

#include "admission/settings.h"

namespace gpuslice::admission {

constexpr const char* kSystemPolicy = "/etc/gpuslice/policy.yaml";

enum class Rule : uint8_t {
  kDefaultMemory,
  kMaxMemory,
  kMaxPriority,
  kMaxTime,
  kIdleTimeout,
  kMaxMinimum,
  kShare,
  kConcurrent
};
constexpr std::array<std::string_view, 8> kRuleNames{"default-memory", "max-memory",      "max-priority", "max-time",
                                                     "idle-timeout",   "max-min-compute", "share",        "concurrent"};

class Policy {
 public:
  struct Value {
    /// As it was written; it is valid.
    std::string text;
    /// "everyone", "group staff" or "user api".
    std::string entry;
    int line = 0;
  };

  /// The system's file, or else GPUSLICE_POLICY's; empty if there is neither.
  static std::string file_in_force();
  /// This process's user's. Root is exempt, so a broken file does not stop root.
  static Policy of_caller(std::span<const Device> devices);
  /// What the file allows that person. `devices` give percentages their sizes. Throws, with the line, if any of the
  /// file is wrong.
  Policy(std::string file, uid_t user, std::span<const Device> devices);
  Policy() = default;

  [[nodiscard]] const std::string& file() const { return file_; }
  /// Whether its values apply. Root's waiters still queue by priority.
  [[nodiscard]] bool binds() const { return binds_; }
  [[nodiscard]] const std::map<Rule, Value>& values() const { return values_; }
  /// Entries of the file that name nobody on this machine.
  [[nodiscard]] std::vector<std::string> unknown_names() const;

  /// Of all the user's slices together; nothing for no bound.
  [[nodiscard]] std::optional<Bytes> max_memory() const;
  /// Of the user's slices on one device.
  [[nodiscard]] std::optional<Fraction> max_minimum() const;
  /// Zero if none applies.
  [[nodiscard]] uint32_t share() const;
  /// For a slice with no --memory that is to have `count` devices, of which this is one; zero for none.
  [[nodiscard]] Bytes default_limit(const Device& device, size_t count) const;

  /// Throws if the settings pass a bound by themselves.
  void require_allowed(const Settings& settings) const;
  /// Throws if it forbids --concurrent.
  void require_concurrent_allowed() const;
  /// The priority of a slice that is given none.
  [[nodiscard]] Priority usual_priority() const;
  /// For kMaxTime or kIdleTimeout: what was asked for, or else the bound; zero for none. Throws if that passes the
  /// bound.
  [[nodiscard]] Duration bounded(Rule rule, std::string_view flag, const Flag& asked) const;
  /// As in "/etc/gpuslice/policy.yaml:3 has max-memory 20G for everyone".
  [[nodiscard]] std::string cite(Rule rule) const;

 private:
  /// Nothing if it is not set, or is "none".
  [[nodiscard]] std::optional<std::string> text(Rule rule) const;

  std::string file_;
  bool binds_ = false;
  /// The memory of all the machine's GPUs.
  Bytes total_;
  std::map<Rule, Value> values_;
  std::vector<std::string> users_;
  std::vector<std::string> groups_;
};

}  // namespace gpuslice::admission
