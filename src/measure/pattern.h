// The data that buffers are filled with, and checked against.
#pragma once

#include "measure/route.h"

namespace gpuslice::measure {

/// One word over and over, or else words that depend on their place, so that misplaced data shows.
class Pattern {
 public:
  explicit Pattern(std::optional<Word> word, bool inverted = false) : word_(word), mask_(inverted ? ~0U : 0U) {}

  /// It differs in every bit.
  [[nodiscard]] Pattern opposite() const { return Pattern(word_, mask_ == 0); }
  void fill(Buffer& buffer, size_t size) const;
  [[nodiscard]] std::optional<size_t> first_difference(Buffer& buffer, size_t size) const;

 private:
  std::span<const std::byte> piece(size_t offset, size_t end, std::vector<Word>& room) const;

  std::optional<Word> word_;
  uint32_t mask_;
};

}  // namespace gpuslice::measure
