#pragma once

#include <termios.h>

#include <string>
#include <vector>

#include "base/posix.h"

namespace gpuslice::cli {

/// Takes over the terminal, and gives it back as it was.
class Terminal {
 public:
  // Keys that are no character.
  static constexpr int kUp = 256;
  static constexpr int kDown = 257;
  static constexpr int kQuit = 258;
  static constexpr int kEscape = 27;

  Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  struct Size {
    size_t columns;
    size_t rows;
  };
  [[nodiscard]] static Size size();
  static void show(const std::vector<std::string>& lines);
  /// Returns early, with no key, if the screen must be drawn again.
  std::vector<int> wait_for_keys(Duration timeout);

 private:
  void take() const;
  void give_back() const;

  termios before_{};
  File signals_;
};

}  // namespace gpuslice::cli
