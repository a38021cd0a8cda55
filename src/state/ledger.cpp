#include "state/ledger.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <tuple>

#include "base/error.h"

namespace gpuslice {
namespace {

/// A rival that is stopped in the middle of a charge is waited for no longer than this.
constexpr Duration kMaxContention = 500ms;
/// Room is set aside for these. Only its owner can remove an ended slice, so the rest is taken as it is needed.
constexpr size_t kFirstAccounts = 16;

void raise_to(std::atomic<uint32_t>& count, size_t least) {
  uint32_t now = count;
  while (now < least && !count.compare_exchange_weak(now, static_cast<uint32_t>(least))) {
  }
}

}  // namespace

void Ledger::create(const std::string& path) {
  const File file = File::create(path, bytes_of(kTag), offsetof(Layout, accounts) + kFirstAccounts * sizeof(Account));
  if (ftruncate(file.fd(), sizeof(Layout)) != 0) throw system_error("create", path);
}

void Ledger::require_whole(const FormatTag& tag, size_t size) {
  tag.require(kTag, path_);
  if (size < offsetof(Layout, holds)) throw Error("{} is damaged", path_);
  has_holds_ = size >= sizeof(Layout);
}

File Ledger::locks() const { return file_ ? file_->try_open(O_RDONLY) : File::try_open(path_.c_str(), O_RDONLY); }

Ledger Ledger::open(std::shared_ptr<const KeptFile> file) {
  const File opened = file->open(O_RDWR);
  Ledger ledger(file->path(), nullptr);
  ledger.file_ = std::move(file);
  FormatTag tag;
  (void)opened.read(writable_bytes_of(tag));
  ledger.require_whole(tag, lseek(opened.fd(), 0, SEEK_END));
  ledger.mapping_ = Mapping(opened, sizeof(Layout), PROT_READ | PROT_WRITE);
  ledger.layout_ = ledger.mapping_.as<Layout>();
  return ledger;
}

Ledger Ledger::snapshot(const std::string& path) {
  const File file = File::open(path, O_RDONLY);
  Ledger ledger(path, nullptr);
  struct {
    FormatTag tag;
    uint32_t accounts = 0;
    uint32_t holds = 0;
  } head;
  (void)file.read(writable_bytes_of(head));
  ledger.require_whole(head.tag, lseek(file.fd(), 0, SEEK_END));
  const size_t in_use =
      head.holds != 0 ? sizeof(Layout)
                      : offsetof(Layout, accounts) + std::min<size_t>(head.accounts, kMaxAccounts) * sizeof(Account);
  ledger.copy_.resize((in_use + sizeof(Block) - 1) / sizeof(Block));
  (void)file.read(std::as_writable_bytes(std::span(ledger.copy_)));
  ledger.layout_ = reinterpret_cast<Layout*>(ledger.copy_.data());
  ledger.layout_->account_count = head.accounts;
  ledger.layout_->hold_count = head.holds;
  return ledger;
}

bool Ledger::has_been_used(const std::string& path) {
  uint32_t accounts = 0;
  const File file = File::try_open_any(path.c_str(), O_RDONLY | O_NOFOLLOW);
  (void)file.read(writable_bytes_of(accounts), offsetof(Layout, account_count));
  return accounts != 0;
}

void Ledger::publish(const File& copy) {
  const File file = locks();
  off_t number = 0;
  for (Account& account : accounts()) {
    if (!file.any_locked(number, number + 1)) clear(account);
    if (!copy.lock_byte(number++, F_RDLCK)) break;
  }
  if (!copy.write(std::as_bytes(std::span(copy_)))) throw system_error("copy", path_);
}

void Ledger::open_account() {
  const File file = file_->open(O_RDWR);
  for (uint32_t number = 0; number < kMaxAccounts; ++number) {
    if (!file.lock_byte(number, F_WRLCK)) continue;
    if (number >= kFirstAccounts && !file.allocate(0, offsetof(Layout, accounts) + (number + 1) * sizeof(Account)))
      throw system_error("make room for one more process in", path_);
    account_lock_ = Mapping(file, 1, PROT_NONE);
    account_lock_.keep_from_children();
    own_ = &layout_->accounts[number];
    clear(*own_);
    own_->pid = getpid();
    raise_to(layout_->account_count, number + 1);
    return;
  }
  throw Error("{} processes of this slice already use a device, which is the most it can have", kMaxAccounts);
}

bool Ledger::charge(size_t device, Bytes size, std::optional<Bytes> limit, const Others& others) {
  if (!limit) {
    own_->used[device] += size.count;
    return true;
  }
  if (size > *limit) return false;
  const auto taken = [&](bool with_pending) {
    return sum(device, with_pending) + (others ? others(with_pending) : Bytes{});
  };
  const Time deadline = Clock::now() + kMaxContention;
  for (Duration pause = 20us;; pause = std::min<Duration>(2 * pause, 10ms)) {
    // Announce, then look: of two who do so at once, at least one sees the other.
    own_->pending[device] += size.count;
    const bool fits = taken(true) <= *limit;
    if (fits) own_->used[device] += size.count;
    own_->pending[device] -= size.count;
    if (fits) return true;

    clear_dead_accounts();
    const Time now = Clock::now();
    if (taken(false) + size > *limit || now > deadline) return false;
    std::this_thread::sleep_for(now.time_since_epoch() % pause);  // at random, so that rivals part
  }
}

void Ledger::note_peak(size_t device_count) {
  const auto total = [&] {
    Bytes all;
    for (size_t device = 0; device < device_count; ++device) all += sum(device, false);
    return all.count;
  };
  if (total() <= layout_->peak) return;
  if (accounts().size() > 1) clear_dead_accounts();
  const uint64_t now = total();
  for (uint64_t peak = layout_->peak; peak < now && !layout_->peak.compare_exchange_weak(peak, now);) {
  }
}

void Ledger::release(size_t device, Bytes size) { own_->used[device] -= size.count; }

void Ledger::report(size_t device, const SwapUse& use) {
  auto& [movable, swapped, on_host] = own_->swap[device];
  movable = static_cast<uint32_t>(use.movable.count / kMiB);
  swapped = static_cast<uint32_t>(use.swapped.count / kMiB);
  on_host = static_cast<uint32_t>(use.on_host.count / kMiB);
}

bool Ledger::hold(const SharedBlock& block, std::optional<Bytes> limit) {
  const bool known = std::ranges::any_of(holds(), [&](const Hold& hold) { return hold.id == block.id; });
  // Charged like any allocation until its hold counts.
  const bool charged = block.imported && !known;
  if (charged && !charge(block.device, block.size, limit)) return false;
  for (size_t number = 0; has_holds_ && number < layout_->holds.size(); ++number) {
    const size_t offset = offsetof(Layout, holds) + number * sizeof(Hold);
    if (number >= layout_->hold_count && !file_->try_open(O_RDWR).allocate(offset, sizeof(Hold))) break;
    Hold& hold = layout_->holds[number];
    if (uint32_t free = 0; !hold.holder.compare_exchange_strong(free, own_holder())) continue;
    raise_to(layout_->hold_count, number + 1);
    hold.device = static_cast<uint16_t>(block.device);
    hold.imported = block.imported ? 1 : 0;
    hold.size = block.size.count;
    hold.id = block.id;
    if (charged) release(block.device, block.size);
    return true;
  }
  return charged || !block.imported || charge(block.device, block.size, limit);
}

void Ledger::let_go(const SharedBlock& block) {
  for (Hold& hold : holds()) {
    uint64_t id = block.id;
    if (hold.holder != own_holder() || (hold.imported != 0) != block.imported ||
        !hold.id.compare_exchange_strong(id, 0))
      continue;
    hold.holder = 0;
    return;
  }
  if (block.imported) release(block.device, block.size);
}

std::span<Ledger::Hold> Ledger::holds() const {
  return {layout_->holds.data(), has_holds_ ? std::min<size_t>(layout_->hold_count, layout_->holds.size()) : 0};
}

Bytes Ledger::orphaned(size_t device, const File* locks) const {
  std::vector<std::tuple<uint64_t, bool, uint64_t>> found;
  for (const Hold& hold : holds()) {
    const uint64_t id = hold.id;
    const off_t holder = hold.holder;
    if (id != 0 && hold.device == device && (locks == nullptr || locks->any_locked(holder - 1, holder)))
      found.emplace_back(id, hold.imported != 0, hold.size);
  }
  std::ranges::sort(found);  // a block's exporter comes before its importers
  Bytes total;
  uint64_t last = 0;
  for (const auto& [id, imported, size] : found) {
    if (std::exchange(last, id) != id && imported) total += {size};
  }
  return total;
}

void Ledger::note_unpaced() {
  const File file = file_->open(O_RDONLY);
  if (!file.lock_byte(kMaxAccounts, F_RDLCK)) throw system_error("lock", file_->path());
  unpaced_lock_ = Mapping(file, 1, PROT_NONE);
  unpaced_lock_.keep_from_children();
}

bool Ledger::any_unpaced() const { return file_->open(O_RDONLY).any_locked(kMaxAccounts, kMaxAccounts + 1); }

std::vector<const Ledger::Account*> Ledger::holders(size_t device) const {
  std::vector<const Account*> found;
  if (accounts().empty()) return found;
  const File file = locks();
  off_t number = 0;
  for (const Account& account : accounts()) {
    if (account.used[device] + account.pending[device] != 0 && (!file || file.any_locked(number, number + 1)))
      found.push_back(&account);
    ++number;
  }
  return found;
}

std::vector<ProcessUse> Ledger::processes(size_t device) const {
  std::vector<ProcessUse> found;
  for (const Account* account : holders(device)) {
    if (const uint64_t used = account->used[device]) found.push_back({account->pid, {used}});
  }
  return found;
}

Bytes Ledger::pending(size_t device) const {
  Bytes total;
  for (const Account* account : holders(device)) total += {account->pending[device]};
  return total;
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

std::set<pid_t> Ledger::users() const {
  std::set<pid_t> pids;
  for (size_t device = 0; device < kMaxDevices; ++device) {
    for (const ProcessUse& process : processes(device)) pids.insert(process.pid);
  }
  return pids;
}

Bytes Ledger::used(size_t device) const {
  Bytes total;
  for (const ProcessUse& process : processes(device)) total += process.used;
  if (holds().empty()) return total;
  const File file = locks();
  return total + orphaned(device, file ? &file : nullptr);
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
  // Last, for the same reason: a hold counts before the charge that it replaces is released.
  return total + orphaned(device);
}

void Ledger::clear_dead_accounts() {
  const File file = file_->try_open(O_RDONLY);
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
  for (Hold& hold : holds()) {
    if (hold.holder != &account - layout_->accounts.data() + 1) continue;
    hold.id = 0;
    hold.holder = 0;
  }
  for (auto& bytes : account.used) bytes = 0;
  for (auto& bytes : account.pending) bytes = 0;
  for (auto& use : account.swap) std::fill(use.begin(), use.end(), 0);
  account.pid = 0;
}

}  // namespace gpuslice
