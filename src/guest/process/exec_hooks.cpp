// Every way to start a program passes the slice on, whatever environment the caller gives.
// These run between vfork and exec too, so they use the stack and not the heap.
#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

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
  next_spawn.get();
  next_spawnp.get();
}

/// Above the numbers that shell scripts and spawn actions use.
constexpr int kHoldFloor = 100;

/// Calls `start` with an environment that keeps the new program in the slice.
template <class Start>
int start_confined(Strings environment, int failure, Start start) {
  const SlicePaths* const slice = slice_paths();
  if (slice == nullptr || enters_inner_slice(environment, slice->dir.path())) return start(environment);
  File hold = slice->dir.join();
  if (!hold && (errno == ENOENT || errno == EACCES)) {
    say("this slice's files are gone from the state directory, so a new program would run without its limits");
    errno = EACCES;
    return failure;
  }
  hold = File(fcntl(hold.fd(), F_DUPFD, kHoldFloor));
  const size_t size = confined_size(environment, slice->lib_dir);
  auto** room = static_cast<char**>(alloca(size * sizeof(char*)));
  return start(confine(environment, slice->lib_dir, hold.fd(), {room, size}));
}

int exec(Next<int(const char*, Strings, Strings)>& next, const char* file, Strings arguments, Strings environment) {
  return start_confined(environment, -1, [&](Strings confined) { return next.get()(file, arguments, confined); });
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

// The labels give the exports their names without redeclaring libc's functions.
#define GPUSLICE_HOOK(result, name, ...)                          \
  GPUSLICE_EXPORT result hook_##name(__VA_ARGS__) __asm__(#name); \
  result hook_##name(__VA_ARGS__)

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
    return start_confined(environment, EACCES, [&](Strings confined) {                              \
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
  return start_confined(environment, -1, [&](Strings confined) { return next_fexecve.get()(fd, arguments, confined); });
}

GPUSLICE_HOOK(int, execveat, int dir, const char* file, Strings arguments, Strings environment, int flags) {
  return start_confined(environment, -1,
                        [&](Strings confined) { return next_execveat.get()(dir, file, arguments, confined, flags); });
}

// These two start their shell inside libc, with the process's own environment.
GPUSLICE_HOOK(int, system, const char* command) {
  restore_environment();
  return next_system.get()(command);
}

GPUSLICE_HOOK(FILE*, popen, const char* command, const char* mode) {
  restore_environment();
  return next_popen.get()(command, mode);
}

}  // namespace gpuslice::guest
