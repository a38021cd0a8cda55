// Which memory an exported descriptor stands for, whichever API made it. NVIDIA's are all the same device file, so an
// exporter marks its descriptor with a lock on the byte at the memory's ID. A lock goes wherever the descriptor does.
#pragma once

#include <unistd.h>

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/posix.h"
#include "base/text.h"

namespace gpuslice::guest {

/// Small enough to be an offset in a file.
inline uint64_t new_block_id() {
  uint64_t id = 0;
  if (getentropy(&id, sizeof id) != 0) throw system_error("choose", "a name for shared GPU memory");
  return id >> 2U | 1U;
}

inline void mark_descriptor(int fd, uint64_t id) {
  File borrowed(fd);
  (void)borrowed.lock_byte(static_cast<off_t>(id), F_RDLCK);
  borrowed.release();
}

/// Memory with no mark gets an ID of its own, and is charged to its importer too.
inline uint64_t block_id_of(int fd) {
  std::array<char, 512> text{};
  const File info = File::try_open(fmt::format("/proc/self/fdinfo/{}", fd).c_str(), O_RDONLY);
  std::string_view lock(text.data(), info.read(writable_bytes_of(text)));
  lock.remove_prefix(std::min(lock.find("OFDLCK"), lock.size()));
  lock = take_item(lock, "\n");
  uint64_t id = 0;
  std::from_chars(lock.begin() + (lock.rfind(' ') + 1), lock.end(), id);
  return id != 0 ? id : new_block_id();
}

}  // namespace gpuslice::guest
