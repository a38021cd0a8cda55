#include "measure/pattern.h"

#include <algorithm>

namespace gpuslice::measure {
namespace {

constexpr size_t kPiece = 4 * kMiB;

}  // namespace

std::span<const std::byte> Pattern::piece(size_t offset, size_t end, std::vector<Word>& room) const {
  constexpr uint32_t kOdd = 2654435761;
  const size_t size = std::min(kPiece, end - offset);
  room.resize(size / sizeof(Word) + 1);
  // One rule for both kinds, and copies of the members, let the compiler make a word at a time.
  const Word first = word_.value_or(Word{kOdd, 2 * kOdd, 3 * kOdd, 4 * kOdd});
  const uint32_t step = word_ ? 0 : first.back();
  const uint32_t mask = mask_;
  uint32_t added = static_cast<uint32_t>(offset / sizeof(Word)) * step;
  for (Word& word : room) {
    for (size_t part = 0; part < word.size(); ++part) word[part] = (first[part] + added) ^ mask;
    added += step;
  }
  return std::as_bytes(std::span(room)).first(size);
}

void Pattern::fill(Buffer& buffer, size_t size) const {
  std::vector<Word> room;
  for (size_t offset = 0; offset < size; offset += kPiece) buffer.put(offset, piece(offset, size, room));
}

std::optional<size_t> Pattern::first_difference(Buffer& buffer, size_t size) const {
  std::vector<Word> room;
  std::vector<std::byte> found;
  for (size_t offset = 0; offset < size; offset += kPiece) {
    const std::span<const std::byte> wanted = piece(offset, size, room);
    found.resize(wanted.size());
    buffer.get(offset, found);
    const auto wrong = std::mismatch(found.begin(), found.end(), wanted.begin()).first;
    if (wrong != found.end()) return offset + (wrong - found.begin());
  }
  return std::nullopt;
}

}  // namespace gpuslice::measure
