// What guests and their C++ runtime use that glibc 2.28 does not have. The linker sends the calls here.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>

#define REPLACES(name) __asm__("__wrap_" #name)

extern "C" {
char never_single_threaded REPLACES(__libc_single_threaded) = 0;
int own_stat(const char* path, struct stat* status) REPLACES(stat);
int own_lstat(const char* path, struct stat* status) REPLACES(lstat);
int own_fstat(int fd, struct stat* status) REPLACES(fstat);
}

int own_stat(const char* path, struct stat* status) {
  return static_cast<int>(syscall(SYS_newfstatat, AT_FDCWD, path, status, 0));
}

int own_lstat(const char* path, struct stat* status) {
  return static_cast<int>(syscall(SYS_newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW));
}

int own_fstat(int fd, struct stat* status) { return static_cast<int>(syscall(SYS_fstat, fd, status)); }

#if __GLIBC_PREREQ(2, 35)
extern "C" int find_object(void* address, dl_find_object* found) REPLACES(_dl_find_object);

// The unwinder reads only where the frame tables are.
int find_object(void* address, dl_find_object* found) {
  *found = {.dlfo_map_start = address};
  const auto look = [](dl_phdr_info* object, size_t, void* data) {
    auto& result = *static_cast<dl_find_object*>(data);
    bool holds = false;
    result.dlfo_eh_frame = nullptr;
    for (const ElfW(Phdr) & header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const uintptr_t start = object->dlpi_addr + header.p_vaddr;
      holds |= header.p_type == PT_LOAD && reinterpret_cast<uintptr_t>(result.dlfo_map_start) - start < header.p_memsz;
      if (header.p_type == PT_GNU_EH_FRAME) result.dlfo_eh_frame = reinterpret_cast<void*>(start);
    }
    return holds ? 1 : 0;
  };
  return dl_iterate_phdr(look, found) == 1 ? 0 : -1;
}
#endif
