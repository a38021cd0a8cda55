#include "card.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>

#include "machine.h"

namespace test_driver::card {
namespace {

/// A process's account counts while it locks the byte with the account's number.
struct Account : std::array<std::atomic<size_t>, kGpus.size()> {
  std::atomic<pid_t> pid;
};
using Accounts = std::array<Account, 1024>;

int open_file() {
  const char* path = getenv("TEST_DRIVER_GPUS");
  static const int own = memfd_create("card", MFD_CLOEXEC);
  int fd = path != nullptr ? open((std::string(path) + ".memory").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
  if (fd < 0) fd = open(("/proc/self/fd/" + std::to_string(own)).c_str(), O_RDWR | O_CLOEXEC);
  if (ftruncate(fd, sizeof(Accounts)) != 0) std::abort();
  return fd;
}

struct Shared {
  int fd = open_file();
  Accounts& accounts =
      *static_cast<Accounts*>(mmap(nullptr, sizeof(Accounts), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
};

Shared& shared() {
  static Shared state;
  return state;
}

flock byte(size_t number) { return {.l_type = F_WRLCK, .l_start = static_cast<off_t>(number), .l_len = 1}; }

Account& own_account() {
  static Account& account = []() -> Account& {
    const int fd = open_file();
    size_t number = 0;
    for (flock lock = byte(0); fcntl(fd, F_OFD_SETLK, &lock) != 0;) lock = byte(++number);
    // The mapping keeps the lock, as the real driver's keep its memory, when every descriptor is closed.
    if (mmap(nullptr, 1, PROT_NONE, MAP_SHARED, fd, 0) == MAP_FAILED) std::abort();
    close(fd);
    for (auto& bytes : shared().accounts.at(number)) bytes = 0;
    shared().accounts.at(number).pid = getpid();
    return shared().accounts.at(number);
  }();
  return account;
}

size_t used(size_t gpu) {
  size_t sum = 0;
  for (const auto& [pid, bytes] : holders(gpu)) sum += bytes;
  return sum;
}

}  // namespace

std::vector<std::pair<pid_t, size_t>> holders(size_t gpu) {
  std::vector<std::pair<pid_t, size_t>> found;
  for (size_t number = 0; number < shared().accounts.size(); ++number) {
    const size_t bytes = shared().accounts[number].at(gpu);
    flock lock = byte(number);
    if (bytes != 0 && fcntl(shared().fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
      found.emplace_back(shared().accounts[number].pid, bytes);
  }
  return found;
}

size_t free_bytes(size_t gpu) { return kGpus.at(gpu).total - std::min(kGpus.at(gpu).total, used(gpu)); }

/// With TEST_DRIVER_SLOW, the caller learns of it well after everyone else can see it.
bool take(size_t gpu, size_t size) {
  own_account().at(gpu) += size;
  const bool fits = used(gpu) <= kGpus.at(gpu).total;
  if (!fits) give_back(gpu, size);
  if (getenv("TEST_DRIVER_SLOW") != nullptr) usleep(100'000);
  return fits;
}

void give_back(size_t gpu, size_t size) { own_account().at(gpu) -= size; }

}  // namespace test_driver::card
