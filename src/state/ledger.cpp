#include "state/ledger.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/error.h"

namespace gpuslice {
namespace {

/// A rival that is stopped in the middle of a charge is waited for no longer than this.
constexpr Duration kMaxContention = 500ms;

}  // namespace

void Ledger::create(const std::string& path) { File::create(path, bytes_of(kTag), sizeof(Layout)); }

Ledger Ledger::open(const std::string& path) {
  const File file = File::open(path, O_RDWR);
  FormatTag tag;
  std::byte last{};
  const bool whole =
      file.read(writable_bytes_of(tag)) == sizeof tag && file.read(writable_bytes_of(last), sizeof(Layout) - 1) == 1;
  tag.require(kTag, path);
  if (!whole) throw Error("{} is damaged", path);
  Ledger ledger(path);
  ledger.mapping_ = Mapping(file, sizeof(Layout), PROT_READ | PROT_WRITE);
  ledger.layout_ = ledger.mapping_.as<Layout>();
  return ledger;
}

Ledger Ledger::snapshot(const std::string& path) {
  Ledger ledger(path);
  ledger.copy_ = std::make_unique<Layout>();
  ledger.layout_ = ledger.copy_.get();
  const bool whole = File::open(path, O_RDONLY).read(writable_bytes_of(*ledger.layout_)) == sizeof(Layout);
  ledger.layout_->tag.require(kTag, path);
  if (!whole) throw Error("{} is damaged", path);
  return ledger;
}

void Ledger::open_account() {
  const File file = File::open(path_, O_RDWR);
  for (uint32_t number = 0; number < kMaxAccounts; ++number) {
    if (!file.lock_byte(number, F_WRLCK)) continue;
    account_lock_ = Mapping(file, 1, PROT_NONE);
    account_lock_.keep_from_children();
    own_ = &layout_->accounts[number];
    clear(*own_);
    own_->pid = getpid();
    uint32_t count = layout_->account_count;
    while (count <= number && !layout_->account_count.compare_exchange_weak(count, number + 1)) {
    }
    return;
  }
  throw Error("{} processes of this slice already use a device, which is the most it can have", kMaxAccounts);
}

bool Ledger::charge(size_t device, Bytes size, std::optional<Bytes> limit) {
  if (!limit) {
    own_->used[device] += size.count;
    return true;
  }
  if (size > *limit) return false;
  const Time deadline = Clock::now() + kMaxContention;
  for (Duration pause = 20us;; pause = std::min<Duration>(2 * pause, 10ms)) {
    // Announce, then look: of two who do so at once, at least one sees the other.
    own_->pending[device] += size.count;
    const bool fits = sum(device, true) <= *limit;
    if (fits) own_->used[device] += size.count;
    own_->pending[device] -= size.count;
    if (fits) return true;

    clear_dead_accounts();
    const Time now = Clock::now();
    if (sum(device, false) + size > *limit || now > deadline) return false;
    std::this_thread::sleep_for(now.time_since_epoch() % pause);  // at random, so that rivals part
  }
}

void Ledger::release(size_t device, Bytes size) { own_->used[device] -= size.count; }

void Ledger::report(size_t device, const SwapUse& use) {
  auto& [movable, swapped, on_host] = own_->swap[device];
  movable = static_cast<uint32_t>(use.movable.count / kMiB);
  swapped = static_cast<uint32_t>(use.swapped.count / kMiB);
  on_host = static_cast<uint32_t>(use.on_host.count / kMiB);
}

std::vector<const Ledger::Account*> Ledger::holders(size_t device) const {
  const File file = File::try_open(path_.c_str(), O_RDONLY);
  std::vector<const Account*> found;
  off_t number = 0;
  for (const Account& account : accounts()) {
    if (account.used[device] != 0 && (!file || file.any_locked(number, number + 1))) found.push_back(&account);
    ++number;
  }
  return found;
}

std::vector<ProcessUse> Ledger::processes(size_t device) const {
  std::vector<ProcessUse> found;
  for (const Account* account : holders(device)) found.push_back({account->pid, {account->used[device]}});
  return found;
}

SwapUse Ledger::swap_use(size_t device) const {
  SwapUse total;
  for (const Account* account : holders(device)) {
    const auto& [movable, swapped, on_host] = account->swap[device];
    total.movable += {movable * kMiB};
    total.swapped += {swapped * kMiB};
    total.on_host += {on_host * kMiB};
  }
  return total;
}

Bytes Ledger::used(size_t device) const {
  Bytes total;
  for (const ProcessUse& process : processes(device)) total += process.used;
  return total;
}

std::span<Ledger::Account> Ledger::accounts() const {
  return {layout_->accounts.data(), std::min<size_t>(layout_->account_count, kMaxAccounts)};
}

Bytes Ledger::sum(size_t device, bool with_pending) const {
  Bytes total;
  for (const Account& account : accounts()) {
    // In this order, a charge that moves from pending to used is seen at least once.
    if (with_pending) total += Bytes{account.pending[device]};
    total += Bytes{account.used[device]};
  }
  return total;
}

void Ledger::clear_dead_accounts() {
  const File file = File::try_open(path_.c_str(), O_RDONLY);
  off_t number = 0;
  for (Account& account : accounts()) {
    // A shared lock, so that two processes that clear at once do not take each other for the owner.
    if (account.pid != 0 && file.lock_byte(number, F_RDLCK)) {
      clear(account);
      (void)file.lock_byte(number, F_UNLCK);
    }
    ++number;
  }
}

void Ledger::clear(Account& account) {
  for (auto& bytes : account.used) bytes = 0;
  for (auto& bytes : account.pending) bytes = 0;
  for (auto& use : account.swap) std::fill(use.begin(), use.end(), 0);
  account.pid = 0;
}

}  // namespace gpuslice
