#include "measure/pattern.h"

#include <algorithm>

namespace gpuslice::measure {
namespace {

constexpr size_t kPiece = 4 * kMiB;

}  // namespace

std::span<const std::byte> Pattern::piece(size_t offset, size_t end, std::vector<uint32_t>& room) const {
  constexpr uint32_t kOdd = 2654435761;
  const size_t size = std::min(kPiece, end - offset);
  room.resize(size / sizeof(uint32_t) + 1);
  auto index = static_cast<uint32_t>(offset / sizeof(uint32_t));
  for (uint32_t& value : room) {
    value = (word_ ? (*word_)[index % word_->size()] : (index + 1) * kOdd) ^ mask_;
    ++index;
  }
  return std::as_bytes(std::span(room)).first(size);
}

void Pattern::fill(Buffer& buffer, size_t size) const {
  std::vector<uint32_t> room;
  for (size_t offset = 0; offset < size; offset += kPiece) buffer.put(offset, piece(offset, size, room));
}

std::optional<size_t> Pattern::first_difference(Buffer& buffer, size_t size) const {
  std::vector<uint32_t> room;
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
