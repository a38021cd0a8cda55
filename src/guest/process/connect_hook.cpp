// A terminal multiplexer hands its jobs to its server, which may be outside the slice.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "guest/boundary.h"
#include "guest/process/next.h"
#include "guest/process/slice_paths.h"

namespace gpuslice::guest {
namespace {

constinit Next<int(int, const sockaddr*, socklen_t)> next_connect("connect");

/// These start a server of their own, in the slice, unless one is running.
bool is_multiplexer(std::string_view name) { return name.starts_with("tmux") || name == "screen" || name == "zellij"; }

bool note_server(int connection) {
  ucred server{};
  socklen_t size = sizeof server;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &server, &size) != 0) return false;
  std::array<char, 16> name{};
  (void)File::try_open(fmt::format("/proc/{}/comm", server.pid).c_str(), O_RDONLY).read(writable_bytes_of(name));
  const bool outside = std::ranges::count(slice_paths()->dir.members(), server.pid) == 0;
  if (outside && is_multiplexer(lower(trim({name.data(), strnlen(name.data(), name.size())})))) {
    throw Error(
        "this {0} server was started outside the slice, so what it runs has no limits; put `gpuslice run` in the "
        "command that you give {0}",
        program_invocation_short_name);
  }
  return true;
}

}  // namespace

GPUSLICE_HOOK(int, connect, int fd, const sockaddr* address, socklen_t size) {
  const int result = next_connect.get()(fd, address, size);
  if (result == 0 && is_multiplexer(program_invocation_short_name) && slice_paths() != nullptr && !quiet())
    guarded(false, [fd] { return note_server(fd); });
  return result;
}

}  // namespace gpuslice::guest
