// What the command uses, beyond what guests do, that glibc 2.28 does not have.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>

using Entry = int (*)(int, char**, char**);
using Initializer = void (*)(int, char**, char**);

extern "C" {
int own_fstat64(int fd, struct stat* status) __asm__("__wrap_fstat64");
int own_start(Entry entry, int count, char** words, Initializer, void (*finish)(), void (*unload)(),
              void* stack) __asm__("__wrap___libc_start_main");
int old_start(Entry, int, char**, Initializer, void (*)(), void (*)(), void*);
extern const Initializer first_initializer __asm__("__init_array_start");
extern const Initializer last_initializer __asm__("__init_array_end");
}
__asm__(".symver old_start, __libc_start_main@GLIBC_2.2.5");

int own_fstat64(int fd, struct stat* status) { return static_cast<int>(syscall(SYS_fstat, fd, status)); }

// Before 2.34, glibc runs a program's constructors only through this argument, which newer start-up code leaves null.
int own_start(Entry entry, int count, char** words, Initializer /*none*/, void (*finish)(), void (*unload)(),
              void* stack) {
  const Initializer construct = [](int argc, char** argv, char** environment) {
    for (const Initializer each : std::span(&first_initializer, &last_initializer)) each(argc, argv, environment);
  };
  return old_start(entry, count, words, construct, finish, unload, stack);
}
