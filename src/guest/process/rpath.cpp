#include "guest/process/rpath.h"

#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "guest/boundary.h"
#include "guest/process/restart.h"
#include "guest/process/slice_paths.h"
#include "state/environment.h"

namespace gpuslice::guest {
namespace {

template <class Item>
std::vector<Item> read_table(const File& file, size_t offset, size_t count) {
  constexpr size_t kMost = 1024;
  std::vector<Item> items(std::min(count, kMost));
  items.resize(file.read(std::as_writable_bytes(std::span(items)), static_cast<off_t>(offset)) / sizeof(Item));
  return items;
}

bool names_driver(const File& file) {
  Elf64_Ehdr header{};
  if (file.read(writable_bytes_of(header)) != sizeof header) return false;
  const auto segments = read_table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  const auto dynamic = std::ranges::find(segments, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == segments.end()) return false;
  const auto entries = read_table<Elf64_Dyn>(file, dynamic->p_offset, dynamic->p_filesz / sizeof(Elf64_Dyn));
  const auto names = std::ranges::find(entries, Elf64_Sxword{DT_STRTAB}, &Elf64_Dyn::d_tag);
  const auto holder = std::ranges::find_if(segments, [&](const Elf64_Phdr& segment) {
    return names != entries.end() && segment.p_type == PT_LOAD &&
           names->d_un.d_ptr - segment.p_vaddr < segment.p_filesz;
  });
  return holder != segments.end() && std::ranges::any_of(entries, [&](const Elf64_Dyn& entry) {
           if (entry.d_tag != DT_NEEDED) return false;
           std::array<char, kCudaName.size() + 2> name{};
           const size_t offset = names->d_un.d_ptr - holder->p_vaddr + holder->p_offset + entry.d_un.d_val;
           (void)file.read(writable_bytes_of(name).first(name.size() - 1), static_cast<off_t>(offset));
           return name.data() == kCudaName;
         });
}

/// The first library of the driver's name is the one that calls are bound to.
bool is_past_stand_in(const Libraries& libraries) {
  std::string_view first;
  const auto look = [](dl_phdr_info* object, size_t, void* found) {
    if (base_name(object->dlpi_name) != kCudaName) return 0;
    return *static_cast<std::string_view*>(found) = object->dlpi_name, 1;
  };
  return dl_iterate_phdr(look, &first) == 1 && dir_name(first) != libraries.dir();
}

void start_again(const Libraries& libraries, char** words) {
  const char* value = variable_in(environ, "LD_PRELOAD");
  const std::string_view preloaded = value != nullptr ? value : "";
  if (preloaded.find(libraries.cuda) == std::string_view::npos && libraries.has(libraries.cuda))
    restart_with("LD_PRELOAD", libraries.cuda, words);
}

[[gnu::constructor]] void on_load(int /*count*/, char** words) {
  const SlicePaths* slice = slice_paths();
  // With no AT_BASE, the dynamic loader is itself the program, and its arguments are gone.
  if (slice == nullptr || getauxval(AT_SECURE) != 0 || getauxval(AT_BASE) == 0 || !is_past_stand_in(slice->libraries))
    return;
  const int saved = errno;
  guarded(false, [&] { return start_again(slice->libraries, words), true; });
  errno = saved;
}

}  // namespace

bool needs_cuda_driver(const char* path) noexcept {
  const int saved = errno;
  const bool needs = guarded(false, [&] { return names_driver(File::try_follow(path, O_RDONLY)); });
  errno = saved;
  return needs;
}

}  // namespace gpuslice::guest
