// What the command and its static libraries use, beyond what guests do, that glibc 2.28 does not have.
#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <span>

using Entry = int (*)(int, char**, char**);
using Initializer = void (*)(int, char**, char**);

extern "C" {
int own_fstat64(int fd, struct stat* status) __asm__("__wrap_fstat64");
int own_stat64(const char* path, struct stat* status) __asm__("__wrap_stat64");
int own_lstat64(const char* path, struct stat* status) __asm__("__wrap_lstat64");
void own_random_bytes(void* into, size_t size) __asm__("__wrap_arc4random_buf");
uint32_t own_random() __asm__("__wrap_arc4random");
double own_exp(double x) __asm__("__wrap_exp");
double own_log(double x) __asm__("__wrap_log");
double own_pow(double x, double y) __asm__("__wrap_pow");
double old_exp(double x);
double old_log(double x);
double old_pow(double x, double y);
int own_start(Entry entry, int count, char** words, Initializer, void (*finish)(), void (*unload)(),
              void* stack) __asm__("__wrap___libc_start_main");
int old_start(Entry, int, char**, Initializer, void (*)(), void (*)(), void*);
extern const Initializer first_initializer __asm__("__init_array_start");
extern const Initializer last_initializer __asm__("__init_array_end");
}
__asm__(".symver old_start, __libc_start_main@GLIBC_2.2.5");
__asm__(".symver old_exp, exp@GLIBC_2.2.5; .symver old_log, log@GLIBC_2.2.5; .symver old_pow, pow@GLIBC_2.2.5");

int own_fstat64(int fd, struct stat* status) { return static_cast<int>(syscall(SYS_fstat, fd, status)); }

int own_stat64(const char* path, struct stat* status) { return stat(path, status); }
int own_lstat64(const char* path, struct stat* status) { return lstat(path, status); }

void own_random_bytes(void* into, size_t size) {
  if (getrandom(into, size, 0) != static_cast<ssize_t>(size)) std::abort();
}

uint32_t own_random() {
  uint32_t value = 0;
  own_random_bytes(&value, sizeof value);
  return value;
}

double own_exp(double x) { return old_exp(x); }
double own_log(double x) { return old_log(x); }
double own_pow(double x, double y) { return old_pow(x, y); }

// Before 2.34, glibc runs a program's constructors only through this argument, which newer start-up code leaves null.
int own_start(Entry entry, int count, char** words, Initializer /*none*/, void (*finish)(), void (*unload)(),
              void* stack) {
  const Initializer construct = [](int argc, char** argv, char** environment) {
    for (const Initializer each : std::span(&first_initializer, &last_initializer)) each(argc, argv, environment);
  };
  return old_start(entry, count, words, construct, finish, unload, stack);
}
