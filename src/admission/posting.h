// Small files in the state directory that speak for a living process: claims, and places in the queue.
#pragma once

#include "base/posix.h"

namespace gpuslice::admission {

constexpr std::string_view kClaimPrefix = "claim-v1.";
constexpr std::string_view kWaiterPrefix = "wait-v2.";

/// It is locked before it is written. So one that has contents and no lock was left by a process that has ended.
class Posting {
 public:
  /// Its name is `prefix` and a random number.
  Posting(const std::string& state_dir, std::string_view prefix, std::span<const std::byte> contents);
  Posting(const Posting&) = delete;
  Posting& operator=(const Posting&) = delete;
  ~Posting() { remove(); }

  /// Makes the file again if it has been removed, and then returns true.
  bool write(std::span<const std::byte> contents);
  void remove() const;
  [[nodiscard]] const File& file() const { return file_; }

 private:
  std::string path_;
  File file_;
};

/// Empty unless its process lives. One that was left behind is removed, if this user may.
File open_posting(const std::string& path);

uint64_t random_id();

}  // namespace gpuslice::admission
