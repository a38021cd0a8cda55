// A slice's `ledger` file: what each of its processes uses.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/posix.h"
#include "state/meter.h"
#include "state/record.h"

namespace gpuslice {

struct ProcessUse {
  pid_t pid = 0;
  Bytes used;
};

/// Of the memory that a swappable slice uses.
struct SwapUse {
  Bytes movable;
  /// The part of that which is not on the device.
  Bytes swapped;
  /// Host memory that has been taken to hold it.
  Bytes on_host;
};

/// Each process writes only its own account, and holds a lock on the byte with that account's number.
/// There is no running total to fall out of step, so SIGKILL at any point loses nothing.
class Ledger {
 public:
  static constexpr size_t kMaxAccounts = 1024;

  static void create(const std::string& path);
  /// The shared ledger, to take part in.
  static Ledger open(const std::string& path);
  /// A private copy, to report on: the file may be another user's, who could truncate a mapping.
  static Ledger snapshot(const std::string& path);

  /// Gives this process an account, until the object or the process ends. Call before `charge`.
  void open_account();

  /// False if it would take the slice past `limit`. Of several callers who fit only one at a time,
  /// exactly one succeeds.
  [[nodiscard]] bool charge(size_t device, Bytes size, std::optional<Bytes> limit);
  void release(size_t device, Bytes size);
  void report(size_t device, const SwapUse& use);

  /// The living processes that hold memory on the device.
  [[nodiscard]] std::vector<ProcessUse> processes(size_t device) const;
  [[nodiscard]] Bytes used(size_t device) const;
  [[nodiscard]] SwapUse swap_use(size_t device) const;
  [[nodiscard]] Meter& meter(size_t device) const { return layout_->meters[device]; }

 private:
  struct Account {
    std::atomic<pid_t> pid;
    std::array<std::atomic<uint64_t>, kMaxDevices> used;
    /// Being asked for at this instant.
    std::array<std::atomic<uint64_t>, kMaxDevices> pending;
    /// A SwapUse, in MiB.
    std::array<std::array<std::atomic<uint32_t>, 3>, kMaxDevices> swap;
  };
  struct Layout {
    FormatTag tag;
    /// No account at or past this number has been opened.
    std::atomic<uint32_t> account_count;
    alignas(256) std::array<Meter, kMaxDevices> meters;
    std::array<Account, kMaxAccounts> accounts;
  };
  static_assert(sizeof(Layout) == 256 + kMaxDevices * 256 + kMaxAccounts * 456);
  static constexpr FormatTag kTag{{"gpuslice-lg"}, 1};

  explicit Ledger(std::string path) : path_(std::move(path)) {}
  [[nodiscard]] std::span<Account> accounts() const;
  [[nodiscard]] Bytes sum(size_t device, bool with_pending) const;
  /// Those of living processes that hold memory on the device.
  [[nodiscard]] std::vector<const Account*> holders(size_t device) const;
  void clear_dead_accounts();
  static void clear(Account& account);

  std::string path_;
  Mapping mapping_;
  std::unique_ptr<Layout> copy_;
  Layout* layout_ = nullptr;
  Mapping account_lock_;
  Account* own_ = nullptr;
};

}  // namespace gpuslice
