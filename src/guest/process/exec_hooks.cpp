// Every way to start a program passes the slice on, whatever environment the caller gives.
// These run between vfork and exec too, so they do not use the heap.
#include <alloca.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "base/delegation.h"
#include "base/text.h"
#include "guest/boundary.h"
#include "guest/process/next.h"
#include "guest/process/slice_paths.h"
#include "state/environment.h"

namespace gpuslice::guest {
namespace {

using Strings = char* const*;
using Spawn = int(pid_t*, const char*, const posix_spawn_file_actions_t*, const posix_spawnattr_t*, Strings, Strings);

constinit Next<int(const char*, Strings, Strings)> next_execve("execve");
constinit Next<int(const char*, Strings, Strings)> next_execvpe("execvpe");
constinit Next<int(int, Strings, Strings)> next_fexecve("fexecve");
constinit Next<int(int, const char*, Strings, Strings, int)> next_execveat("execveat");
constinit Next<Spawn> next_spawn("posix_spawn");
constinit Next<Spawn> next_spawnp("posix_spawnp");
constinit Next<int(const char*)> next_system("system");
constinit Next<FILE*(const char*, const char*)> next_popen("popen");

/// dlsym takes locks, which a child of a threaded program must not.
[[gnu::constructor]] void resolve_early() {
  next_execve.get();
  next_execvpe.get();
  next_fexecve.get();
  if (next_execveat.get() == nullptr) dlerror();  // before glibc 2.34
  next_spawn.get();
  next_spawnp.get();
}

/// Room for an environment that is too large for a small stack. After vfork it is mapped in the parent, and a
/// successful exec cannot unmap it; so each thread has one, which it uses again.
struct Room {
  void* start = nullptr;
  size_t size = 0;
};
constinit thread_local Room large_room;
constinit pthread_key_t room_owner{};

[[gnu::constructor]] void free_rooms_with_threads() {
  pthread_key_create(&room_owner, [](void*) { munmap(large_room.start, large_room.size); });
}

void* map_room(size_t size) {
  if (size <= large_room.size) return large_room.start;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  if (large_room.start != nullptr) munmap(large_room.start, large_room.size);
  large_room = {start, size};
  pthread_setspecific(room_owner, start);
  return start;
}

void say_guests_are_lost() {
  static constinit Notice notice;
  notice.once(
      "the slice's copy of gpuslice's libraries is gone or out of reach, so new programs see no device; restart the "
      "slice");
}

/// Calls `start` with an environment that keeps the new program in the slice.
template <class Start>
int start_confined(const char* file, Strings arguments, Strings environment, int failure, Start start) {
  constexpr size_t kMostOnStack = 4096;
  const SlicePaths* const slice = slice_paths();
  if (slice == nullptr) return start(environment);
  // `gpuslice` has made that of a slice inside this one.
  const char* named = variable_in(environment, kSliceVariable);
  if (named != nullptr && dir_name(named).starts_with(slice->dir.path()) &&
      variable_in(environment, kHoldVariable) != nullptr)
    return start(environment);

  note_delegation(file, arguments, slice->files.kind() == SliceKind::kCommand);
  const bool present = slice->libraries.has(slice->libraries.preload);
  if (!present) say_guests_are_lost();
  const File hold = slice->join().out_of_the_way(true);
  const SliceFiles::Handover files(slice->files, true);
  const Confinement confinement{slice->dir.path(), present ? std::string_view(slice->libraries.dir()) : "",
                                files.text(), hold.fd()};
  const size_t size = confined_size(environment, confinement);
  const size_t bytes = size * sizeof(char*);
  auto** room = static_cast<char**>(bytes <= kMostOnStack ? alloca(bytes) : map_room(bytes));
  return room != nullptr ? start(confine(environment, confinement, {room, size})) : failure;
}

/// These start their shell inside libc, with the process's own environment, in which the devices are not hidden.
template <class Start>
auto start_shell(const char* command, Start start) {
  if (restore_environment() || command == nullptr) return start(command);
  say_guests_are_lost();
  const Uncancellable uncancellable;
  std::string hidden = "export";
  for (const std::string_view name : kHidingVariables) hidden += fmt::format(" {}={}", name, kHidden);
  return start((hidden + "; " + command).c_str());
}

int exec(Next<int(const char*, Strings, Strings)>& next, const char* file, Strings arguments, Strings environment) {
  return start_confined(file, arguments, environment, -1,
                        [&](Strings confined) { return next.get()(file, arguments, confined); });
}

int exec_list(Next<int(const char*, Strings, Strings)>& next, const char* file, const char* first, va_list rest,
              bool ends_with_environment) {
  va_list counting;
  va_copy(counting, rest);
  size_t count = 0;
  for (const char* argument = first; argument != nullptr; argument = va_arg(counting, const char*)) ++count;
  va_end(counting);
  auto** arguments = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (size_t i = 1; i <= count; ++i) arguments[i] = va_arg(rest, char*);
  return exec(next, file, arguments, ends_with_environment ? va_arg(rest, Strings) : environ);
}

}  // namespace

#define GPUSLICE_LIST_HOOK(name, next, ends_with_environment)                     \
  GPUSLICE_HOOK(int, name, const char* file, const char* first, ...) {            \
    va_list rest;                                                                 \
    va_start(rest, first);                                                        \
    const int result = exec_list(next, file, first, rest, ends_with_environment); \
    va_end(rest);                                                                 \
    return result;                                                                \
  }

#define GPUSLICE_SPAWN_HOOK(name, next)                                                             \
  GPUSLICE_HOOK(int, name, pid_t* pid, const char* file, const posix_spawn_file_actions_t* actions, \
                const posix_spawnattr_t* attributes, Strings arguments, Strings environment) {      \
    return start_confined(file, arguments, environment, ENOMEM, [&](Strings confined) {             \
      return (next).get()(pid, file, actions, attributes, arguments, confined);                     \
    });                                                                                             \
  }

GPUSLICE_LIST_HOOK(execl, next_execve, false)
GPUSLICE_LIST_HOOK(execle, next_execve, true)
GPUSLICE_LIST_HOOK(execlp, next_execvpe, false)
GPUSLICE_SPAWN_HOOK(posix_spawn, next_spawn)
GPUSLICE_SPAWN_HOOK(posix_spawnp, next_spawnp)

GPUSLICE_HOOK(int, execve, const char* file, Strings arguments, Strings environment) {
  return exec(next_execve, file, arguments, environment);
}

GPUSLICE_HOOK(int, execvpe, const char* file, Strings arguments, Strings environment) {
  return exec(next_execvpe, file, arguments, environment);
}

GPUSLICE_HOOK(int, execv, const char* file, Strings arguments) { return exec(next_execve, file, arguments, environ); }

GPUSLICE_HOOK(int, execvp, const char* file, Strings arguments) { return exec(next_execvpe, file, arguments, environ); }

GPUSLICE_HOOK(int, fexecve, int fd, Strings arguments, Strings environment) {
  return start_confined("", arguments, environment, -1,
                        [&](Strings confined) { return next_fexecve.get()(fd, arguments, confined); });
}

GPUSLICE_HOOK(int, execveat, int dir, const char* file, Strings arguments, Strings environment, int flags) {
  return start_confined(file, arguments, environment, -1,
                        [&](Strings confined) { return next_execveat.get()(dir, file, arguments, confined, flags); });
}

GPUSLICE_HOOK(int, system, const char* command) { return start_shell(command, next_system.get()); }

GPUSLICE_HOOK(FILE*, popen, const char* command, const char* mode) {
  return start_shell(command, [mode](const char* whole) { return next_popen.get()(whole, mode); });
}

}  // namespace gpuslice::guest
