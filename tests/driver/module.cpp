#include "module.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>

#include "card.h"
#include "machine.h"

namespace test_driver::module {
namespace {

constexpr Handle kClient = 0xc1d00001;

/// Makes every ioctl of type 'F' return 0 and change nothing.
int open_module() {
  std::array<sock_filter, 7> program{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xff00),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 'F' << 8, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter{program.size(), program.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) != 0) {
    std::abort();
  }
  return open("/dev/null", O_RDWR | O_CLOEXEC);
}

template <size_t kWords>
using Words = std::array<uint32_t, kWords>;

/// TEST_DRIVER_UNKNOWN stands for a driver whose requests gpuslice does not recognise.
template <size_t kWords>
void send(unsigned number, Words<kWords>& request) {
  static const int fd = open_module();
  static const unsigned shift = getenv("TEST_DRIVER_UNKNOWN") != nullptr ? 0x40 : 0;
  if (ioctl(fd, _IOC(_IOC_READ | _IOC_WRITE, 'F', number + shift, sizeof request), request.data()) != 0) std::abort();
}

Handle new_handle() {
  static std::atomic<Handle> next{0x5c000001};
  return next++;
}

/// The module's own books. Callers hold the test driver's lock.
struct Object {
  Handle parent;
  size_t gpu;
  std::shared_ptr<void> memory;
};

std::map<Handle, Object>& objects() {
  static auto* const all = new std::map<Handle, Object>;
  return *all;
}

Handle note(Handle object, Handle parent, std::shared_ptr<void> memory = nullptr) {
  objects()[object] = {parent, objects().at(parent).gpu, std::move(memory)};
  return object;
}

/// The long form has 12 words, and the short one 8.
template <size_t kWords>
Handle make(Handle parent, uint32_t object_class, void* parameters) {
  alignas(8) Words<kWords> request{kClient, parent, new_handle(), object_class};
  std::memcpy(&request[4], &parameters, sizeof parameters);
  send(0x2B, request);
  return request[kWords == 12 ? 10 : 7] == 0 ? request[2] : 0;
}

template <class Parameters>
void control(Handle object, uint32_t command, Parameters& parameters) {
  alignas(8) Words<8> request{kClient, object, command, 0, 0, 0, sizeof parameters};
  void* address = &parameters;
  std::memcpy(&request[4], &address, sizeof address);
  send(0x2A, request);
}

}  // namespace

Handle open_gpu(size_t gpu) {
  Words<14> instance{static_cast<uint32_t>(gpu)};
  const Handle device = make<12>(kClient, 0x80, instance.data());
  const Handle subdevice = make<12>(device, 0x2080, nullptr);
  Words<67> answer{0, 2, 16};
  kGpus.at(gpu).uuid_bytes.copy(reinterpret_cast<char*>(&answer[3]), 16);
  control(subdevice, 0x2080014a, answer);
  objects()[device] = {kClient, gpu};
  return device;
}

Handle make_group(Handle parent) {
  const Handle group = note(make<12>(parent, 0xa06c, nullptr), parent);
  uint64_t microseconds = 2048;
  control(group, 0xa06c0103, microseconds);
  return group;
}

Handle allocate(Handle parent, size_t size, bool on_host) {
  static std::atomic<unsigned> count{0};
  std::array<uint64_t, 16> parameters{};
  parameters[8] = size;
  const Handle object = (count++ % 2 == 0 ? make<12> : make<8>)(parent, on_host ? 0x3e : 0x40, parameters.data());
  if (object == 0 || on_host) return object != 0 ? note(object, parent) : 0;
  const size_t gpu = objects().at(parent).gpu;
  if (card::take(gpu, size)) return note(object, parent, {nullptr, [=](void*) { card::give_back(gpu, size); }});
  free(object);
  return 0;
}

Handle duplicate(Handle parent, Handle original) {
  Words<7> request{kClient, parent, new_handle(), kClient, original};
  send(0x34, request);
  return note(request[2], parent, objects().at(original).memory);
}

void free(Handle object) {
  Words<4> request{kClient, 0, object};
  send(0x29, request);
  std::erase_if(objects(), [&](const auto& entry) { return entry.first == object || entry.second.parent == object; });
}

}  // namespace test_driver::module
