// A slice's `ledger` file: what each of its processes uses.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/kept_file.h"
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

/// Memory that several processes keep alive. Its exporter has a charge for it. Once no exporter in the slice holds it,
/// it counts by itself, once, for as long as any importer does.
struct SharedBlock {
  size_t device = 0;
  uint64_t id = 0;
  Bytes size;
  bool imported = false;
};

/// Each process writes only its own account, and holds a lock on the byte with that account's number.
/// There is no running total to fall out of step, so SIGKILL at any point loses nothing.
class Ledger {
 public:
  static constexpr size_t kMaxAccounts = 1024;

  static void create(const std::string& path);
  /// The shared ledger, to take part in.
  static Ledger open(std::shared_ptr<const KeptFile> file);
  static Ledger open(const std::string& path) { return open(std::make_shared<KeptFile>(path)); }
  /// A private copy, to report on: the file may be another user's, who could truncate a mapping.
  static Ledger snapshot(const std::string& path);
  /// Whether any process has ever had an account. It takes a fraction of a snapshot's time.
  static bool has_been_used(const std::string& path);

  /// Writes a snapshot over another ledger, less the accounts of processes that have ended. Those that are left count
  /// there for as long as `copy` stays open.
  void publish(const File& copy);

  /// Gives this process an account, until the object or the process ends. Call before `charge`.
  void open_account();

  /// What other slices have under a limit that they share with this one; `with_pending`, also what they are asking for.
  using Others = std::function<Bytes(bool with_pending)>;
  /// False if it would take the slice past `limit`. Of several callers who fit only one at a time,
  /// exactly one succeeds.
  [[nodiscard]] bool charge(size_t device, Bytes size, std::optional<Bytes> limit, const Others& others = {});
  /// What living processes are asking for at this instant.
  [[nodiscard]] Bytes pending(size_t device) const;
  void release(size_t device, Bytes size);
  void report(size_t device, const SwapUse& use);

  /// False if it is imported, nobody in the slice holds it yet, and it would take the slice past `limit`.
  [[nodiscard]] bool hold(const SharedBlock& block, std::optional<Bytes> limit);
  void let_go(const SharedBlock& block);

  /// For as long as this object lives, the process uses a device in a way that cannot be paced.
  void note_unpaced();
  [[nodiscard]] bool any_unpaced() const;

  /// The living processes that hold memory on the device.
  [[nodiscard]] std::vector<ProcessUse> processes(size_t device) const;
  /// Those that hold any, on any device.
  [[nodiscard]] std::set<pid_t> users() const;
  [[nodiscard]] Bytes used(size_t device) const;
  [[nodiscard]] SwapUse swap_use(size_t device) const;
  /// What other slices had reserved when that was last seen, for processes that cannot see the state directory.
  [[nodiscard]] std::atomic<uint64_t>& reserved_by_others(size_t device) const { return layout_->reserved[device]; }
  /// The most memory that the slice has had at once, on all its devices. A process notes it after a charge.
  [[nodiscard]] Bytes peak() const { return {layout_->peak}; }
  void note_peak(size_t device_count);
  /// When a process last had work on a device, or was held back from launching some.
  [[nodiscard]] std::atomic<Time>& active_at() const { return layout_->active_at; }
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
  /// One process's hold on a SharedBlock.
  struct Hold {
    /// The account's number, plus one. It is written first and cleared last.
    std::atomic<uint32_t> holder;
    std::atomic<uint16_t> device;
    std::atomic<uint16_t> imported;
    std::atomic<uint64_t> size;
    /// Zero until the rest is written.
    std::atomic<uint64_t> id;
  };
  struct Layout {
    FormatTag tag;
    /// No account at or past this number has been opened.
    std::atomic<uint32_t> account_count;
    /// Likewise for holds.
    std::atomic<uint32_t> hold_count;
    std::atomic<uint64_t> peak;
    std::atomic<Time> active_at;
    alignas(128) std::array<std::atomic<uint64_t>, kMaxDevices> reserved;
    alignas(256) std::array<Meter, kMaxDevices> meters;
    std::array<Account, kMaxAccounts> accounts;
    /// A ledger may end before these. An importer is then charged like an allocator, as it is when they are all taken.
    std::array<Hold, 2048> holds;
  };
  static_assert(offsetof(Layout, holds) == 256 + kMaxDevices * 256 + kMaxAccounts * 456 && sizeof(Hold) == 24);
  static constexpr FormatTag kTag{{"gpuslice-lg"}, 1};

  Ledger(std::string path, std::shared_ptr<const KeptFile> file) : path_(std::move(path)), file_(std::move(file)) {}
  /// To ask who holds which lock. If it is empty, everyone is taken to be alive.
  [[nodiscard]] File locks() const;
  void require_whole(const FormatTag& tag, size_t size);
  [[nodiscard]] std::span<Account> accounts() const;
  [[nodiscard]] std::span<Hold> holds() const;
  [[nodiscard]] uint32_t own_holder() const { return static_cast<uint32_t>(own_ - layout_->accounts.data()) + 1; }
  /// The size of the blocks that only importers hold. With `locks`, dead processes' holds are left out.
  [[nodiscard]] Bytes orphaned(size_t device, const File* locks = nullptr) const;
  [[nodiscard]] Bytes sum(size_t device, bool with_pending) const;
  /// Those of living processes that hold memory on the device, or ask for some.
  [[nodiscard]] std::vector<const Account*> holders(size_t device) const;
  void clear_dead_accounts();
  void clear(Account& account);

  std::string path_;
  /// Null in a snapshot.
  std::shared_ptr<const KeptFile> file_;
  bool has_holds_ = false;
  Mapping mapping_;
  /// As much of a Layout as is in use.
  struct alignas(Layout) Block {
    std::array<std::byte, alignof(Layout)> bytes;
  };
  std::vector<Block> copy_;
  Layout* layout_ = nullptr;
  Mapping account_lock_;
  Mapping unpaced_lock_;
  Account* own_ = nullptr;
};

}  // namespace gpuslice
