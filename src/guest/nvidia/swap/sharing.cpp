#include "guest/nvidia/swap/sharing.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <bit>
#include <cstring>

#include "guest/pacing/thread.h"

namespace gpuslice::guest::nvidia {
namespace {

/// What we put in a CUipcMemHandle.
struct Ticket {
  static constexpr uint64_t kMagic = 0x3163706973757067;

  uint64_t magic = kMagic;
  uint64_t name = 0;
  std::array<uint64_t, 2> secret{};
  CUdeviceptr block = 0;
  uint64_t block_size = 0;
  uint64_t offset = 0;
  /// Of the block's first chunk: a later block at the same address is another.
  uint64_t serial = 0;
};

std::pair<sockaddr_un, socklen_t> abstract_address(uint64_t name) {
  sockaddr_un address{AF_UNIX};
  const auto end = fmt::format_to(address.sun_path + 1, "gpuslice-ipc-{:016x}", name);
  return {address, static_cast<socklen_t>(end - reinterpret_cast<char*>(&address))};
}

void bound_waits(const File& socket, Duration most) {
  const timeval limit{.tv_sec = most / 1s};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) setsockopt(socket.fd(), SOL_SOCKET, option, &limit, sizeof limit);
}

/// A chunk's size and its descriptor.
struct Message {
  Message() = default;
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  uint64_t size = 0;
  iovec data{&size, sizeof size};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};

  bool send(const File& socket, int fd) {
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    return sendmsg(socket.fd(), &header, MSG_NOSIGNAL) == sizeof size;
  }

  File receive(const File& socket) {
    int fd = -1;
    const bool whole = TEMP_FAILURE_RETRY(recvmsg(socket.fd(), &header, MSG_CMSG_CLOEXEC)) == sizeof size;
    if (whole && CMSG_FIRSTHDR(&header) != nullptr) std::memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof fd);
    return File(fd);
  }
};

}  // namespace

CUresult Exports::offer(CUipcMemHandle* handle, const Heaps::Found& allocation) {
  if (handle == nullptr || allocation.context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (const std::scoped_lock lock(starting_); !started_) {
    const File listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    if (getentropy(&name_, sizeof name_) != 0 || getentropy(&secret_, sizeof secret_) != 0)
      throw system_error("choose", "a name for sharing GPU memory");
    const auto [address, length] = abstract_address(name_);
    if (bind(listener.fd(), reinterpret_cast<const sockaddr*>(&address), length) != 0 ||
        listen(listener.fd(), SOMAXCONN) != 0)
      throw system_error("open", "a socket for sharing GPU memory");
    socket_ = Descriptor(listener);
    start_thread<&Exports::serve>(*this);
    started_ = true;
  }

  const std::scoped_lock lock(store_.mutex);
  const Ranges::Range& range = allocation.range;
  const auto chunks = store_.chunks.within(range.block, allocation.block_size);
  if (chunks.empty()) return CUDA_ERROR_INVALID_VALUE;
  for (const auto& [address, chunk] : chunks) store_.chunks.fix(*chunk);
  store_.publish();
  *handle = std::bit_cast<CUipcMemHandle>(Ticket{Ticket::kMagic, name_, secret_, range.block, allocation.block_size,
                                                 range.address - range.block, chunks.front().second->serial});
  return CUDA_SUCCESS;
}

void Exports::serve() {
  while (socket_.intact()) {
    const File peer(accept4(socket_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
    guarded(false, [&] {
      peer ? answer(peer) : static_cast<void>(usleep(10'000));
      return true;
    });
  }
}

void Exports::answer(const File& peer) {
  bound_waits(peer, 1s);
  Ticket ticket;
  if (recv(peer.fd(), &ticket, sizeof ticket, 0) != sizeof ticket || ticket.secret != secret_) return;
  for (uint64_t offset = 0; offset < ticket.block_size;) {
    Message message;
    int fd = -1;
    {
      const std::scoped_lock lock(store_.mutex);
      const auto chunks = store_.chunks.within(ticket.block + offset, 1);
      const Chunk* chunk = chunks.empty() ? nullptr : chunks.front().second;
      if (chunk == nullptr || !chunk->fixed || (offset == 0 && chunk->serial != ticket.serial) ||
          driver.cuMemExportToShareableHandle(&fd, *chunk->handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0) !=
              CUDA_SUCCESS)
        return;
      message.size = chunk->size;
    }
    const File exported(fd);
    if (!message.send(peer, exported.fd())) return;
    offset += message.size;
  }
}

bool Imports::recognises(const CUipcMemHandle& handle) { return std::bit_cast<Ticket>(handle).magic == Ticket::kMagic; }

size_t Imports::size_of(const CUipcMemHandle& handle) { return std::bit_cast<Ticket>(handle).block_size; }

CUresult Imports::open(CUdeviceptr* address, const CUipcMemHandle& handle) {
  const auto ticket = std::bit_cast<Ticket>(handle);
  if (address == nullptr || ticket.offset >= ticket.block_size) return CUDA_ERROR_INVALID_VALUE;
  const std::scoped_lock lock(mutex_);
  auto known = blocks_.find({ticket.name, ticket.serial});
  if (known == blocks_.end()) {
    Block block{.size = ticket.block_size};
    if (const CUresult failure = driver.cuMemAddressReserve(&block.address, block.size, 0, 0, 0)) return failure;
    if (const CUresult failure = fetch(handle, block)) {
      block.release();
      return failure;
    }
    known = blocks_.emplace(std::pair(ticket.name, ticket.serial), block).first;
  }
  ++known->second.opens;
  *address = known->second.address + ticket.offset;
  return CUDA_SUCCESS;
}

CUresult Imports::fetch(const CUipcMemHandle& handle, Block& block) {
  const File peer(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  bound_waits(peer, Residency::kPatience);
  const auto [address, length] = abstract_address(std::bit_cast<Ticket>(handle).name);
  if (TEMP_FAILURE_RETRY(connect(peer.fd(), reinterpret_cast<const sockaddr*>(&address), length)) != 0 ||
      send(peer.fd(), &handle, sizeof handle, MSG_NOSIGNAL) != sizeof handle)
    return CUDA_ERROR_INVALID_HANDLE;
  while (block.mapped < block.size) {
    Message message;
    const File file = message.receive(peer);
    if (!file || message.size == 0 || message.size > block.size - block.mapped) return CUDA_ERROR_INVALID_HANDLE;
    CUmemGenericAllocationHandle memory = 0;
    void* descriptor = reinterpret_cast<void*>(static_cast<intptr_t>(file.fd()));
    if (const CUresult failure =
            driver.cuMemImportFromShareableHandle(&memory, descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
      return failure;
    const CUresult result = driver.cuMemMap(block.address + block.mapped, message.size, 0, memory, 0);
    driver.cuMemRelease(memory);  // the mapping keeps it
    if (result != CUDA_SUCCESS) return result;
    block.mapped += message.size;
  }
  CUdevice ordinal = 0;
  if (const CUresult failure = driver.cuCtxGetDevice(&ordinal)) return failure;
  const CUmemAccessDesc access = full_access(ordinal);
  return driver.cuMemSetAccess(block.address, block.size, &access, 1);
}

std::optional<CUresult> Imports::close(CUdeviceptr address) {
  const std::scoped_lock lock(mutex_);
  for (auto entry = blocks_.begin(); entry != blocks_.end(); ++entry) {
    Block& block = entry->second;
    if (address - block.address >= block.size) continue;
    if (--block.opens != 0) return CUDA_SUCCESS;
    const CUresult result = driver.cuCtxSynchronize();
    block.release();
    blocks_.erase(entry);
    return result;
  }
  return std::nullopt;
}

void Imports::Block::release() const {
  if (mapped != 0) driver.cuMemUnmap(address, mapped);
  driver.cuMemAddressFree(address, size);
}

}  // namespace gpuslice::guest::nvidia
